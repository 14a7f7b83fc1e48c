"""Prints the figures, and each object that Tidewheel gets wrong."""

from benchmarks.verdicts import cases, kstatus, score, tidewheel

for title, part in ("Held out", cases(held_out=True)), ("Used for tuning", cases(held_out=False)):
    groups = {case["body"]["apiVersion"].partition("/")[0] for case in part}
    print(f"## {title}: {len(part)} objects of {len(groups)} API groups\n")
    theirs = score(kstatus, part)
    for row, (passed, total) in score(tidewheel, part).items():
        print(f"{row}: Tidewheel {passed}, kstatus's rule {theirs[row][0]}, of {total}")
    for case in part:
        if tidewheel(body := case["body"]) != (case["health"] == "Healthy"):
            print(f"  wrong: {body['apiVersion']} {body['kind']}, {case['file']} ({case['health']})")
    print()
