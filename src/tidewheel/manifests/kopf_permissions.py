"""Works out the RBAC rules that Kopf handlers need. It is imported only for an operator that has imported `kopf`."""

from dataclasses import replace

from tidewheel.kopf import EVERYTHING, get_default_registry
from tidewheel.kopf.introspection import (
    EventHandler,
    Handler,
    IndexHandler,
    ObjectHandler,
    Selector,
    WebhookHandler,
    registered,
)
from tidewheel.manifests.kinds import guess_kind
from tidewheel.manifests.permissions import Permissions
from tidewheel.objects.resources import ApiResource
from tidewheel.objects.signatures import signature_of


def add_kopf_handlers(permissions: Permissions) -> bool:
    """Grant what the handlers of the default registry need, and say whether there are any."""
    registry = get_default_registry()
    if not registered(registry, Handler):
        return False
    permissions.note("What Kopf handlers do through clients of their own is not covered. Grant that yourself.")
    for handler in registered(registry, ObjectHandler):
        if isinstance(handler, WebhookHandler):
            permissions.note(
                "Kopf's admission handlers get no Service, configuration or permissions: settings decide those."
            )
        elif handler.selector is not None:
            for resource in _selected_resources(permissions, handler.selector, handler):
                permissions.grant(resource, ("list", "watch"))
                permissions.grant_events(resource)
                if not isinstance(handler, IndexHandler):
                    # kopf.adopt sets blockOwnerDeletion, which some clusters allow only with this.
                    permissions.grant(resource, ["update"], "finalizers")
                if _writes(handler):
                    permissions.grant(resource, ("get", "patch"))
                    if "status" in resource.subresources:
                        permissions.grant(resource, ["patch"], "status")
    return True


def _writes(handler: ObjectHandler) -> bool:
    if isinstance(handler, EventHandler):
        # Event handlers store no progress, so they write only if they take the patch.
        return "patch" in signature_of(handler.fn).parameters
    return not isinstance(handler, IndexHandler)


def _selected_resources(permissions: Permissions, selector: Selector, handler: ObjectHandler) -> list[ApiResource]:
    group, name = selector.group, selector.single_name
    if name is not None and (found := replace(selector, version=None).select(permissions.kinds)):
        return found
    if group and selector.name is EVERYTHING:
        permissions.note(f"{handler} takes every kind of {group}, so it gets permissions on all, as if namespaced.")
        return [ApiResource(group, "", "*", namespaced=True)]
    if group and name is not None and selector.shortcut is None:
        if selector.kind or name[0].isupper():
            return [permissions.assume(group, name)]
        if selector.singular:
            return [permissions.assume(group, name.capitalize())]
        permissions.note(
            f"{name}.{group} is taken to be the plural of a namespaced kind. "
            f"If it is not, say so: --kind KIND.{group}=PLURAL[:Cluster]"
        )
        return [guess_kind(group, name, name)]
    advice = ", or describe its kind with --kind" if name and not selector.shortcut else ""
    what = "a function" if selector.test else str(selector)
    permissions.note(
        f"{handler} gets NO PERMISSIONS: it selects by {what}, which is too vague without a cluster. "
        f"Name the group and the plural{advice}, or grant the permissions yourself."
    )
    return []
