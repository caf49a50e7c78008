"""The codes that the verdict methods give, in words."""

REASONS = {
    "no_usable_value": "A side has no finite, positive value of this metric.",
    "noise_unavailable": "A side records no spread, so a change cannot be told from noise.",
    "noise_infinite": "A side has infinite noise, as with fewer than five samples.",
    "within_noise": "The change is within the larger of the two sides' noise.",
    "beyond_noise": "The change is larger than either side's noise.",
    "changed": "The change reaches min_change, and is too large to be noise between runs.",
    "changed_with_neighbours": "The change is likely by itself, and its neighbours along an axis show it beyond doubt.",
    "within_margin": "The change is below min_change, and one beyond same_margin is unlikely.",
    "possible_change": "The change reaches min_change, but noise between runs could explain it. Measure again.",
    "too_noisy": "The change is small, but noise could hide one beyond same_margin. Measure again.",
    "unconfirmed": "The change has not yet shown again in a later round. Another round will tell.",
    "baseline_moved": "Cmp differs from the history, but so may ref itself. Measure both again.",
    "between_thresholds": "The change is below min_change but beyond same_margin. Raise same_margin to accept it.",
    "too_few_samples": "A run has fewer than five samples, or records no spread. Take more samples or more runs.",
    "different_environment": "Another card, host, host load, driver or toolkit could explain it. Measure both alike.",
    "disturbed_run": "A run shared its GPU or its host with other work. Measure again on a quiet machine.",
    "clock_changed": "The GPU clock differs between the sides. Hold it steady, or compare cycles if compute-bound.",
}
CAUSES = {
    "suspect_speedup": "Faster than memory allows, or over 20 times as fast: check that the kernel still launches.",
    "throttling": "The GPU ran well below its default clock, and not equally on both sides.",
    "clock_change": "The GPU clock differs between the sides.",
    "too_few_samples": "A run has fewer than five samples, or records no spread.",
    "host_bound": "The time includes work on the host, so it follows the CPU's speed and load.",
    "launch_latency": "The kernel is so short that launch latency, which differs between processes, shows.",
    "two_modes": "The samples fall into two separate groups, and a shift between them moves the centre.",
    "drift": "The time wanders within a run, as when the card warms up or the samples are few.",
}
