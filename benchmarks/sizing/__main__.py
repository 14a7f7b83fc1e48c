from statistics import mean

from benchmarks.sizing import compare

DAYS = range(20)

print("| Provisioning time | By demand: warm hits | Idle handle-hours ", end="")
print("| Fixed: size | Warm hits | Idle handle-hours | Days with fewer hours |")
print("|---|---|---|---|---|---|---|")
for seconds in (10, 60, 300):
    ours, sizes, fixed = zip(*(compare(seed, seconds) for seed in DAYS), strict=True)
    hits, idle, fixed_hits, fixed_idle = (mean(column) for days in (ours, fixed) for column in zip(*days, strict=True))
    won = sum(one.idle_hours < other.idle_hours for one, other in zip(ours, fixed, strict=True))
    print(
        f"| {seconds} s | {hits:.1%} | {idle:.0f} | {mean(sizes):.1f} | {fixed_hits:.1%} | {fixed_idle:.0f} "
        f"| {won} of {len(DAYS)} |"
    )
