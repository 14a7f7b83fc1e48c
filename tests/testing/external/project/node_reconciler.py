import tidewheel as tw


@tw.reconciler("v1/Node")
async def nodes(node, ctx):
    pass
