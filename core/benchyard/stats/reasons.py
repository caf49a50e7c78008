"""The codes that the verdict methods give, in words."""

REASONS = {
    "no_usable_value": "A side has no finite, positive value of this metric.",
    "noise_unavailable": "A side records no spread, so a change cannot be told from noise.",
    "noise_infinite": "A side has infinite noise, as with fewer than five samples.",
    "within_noise": "The change is within the larger of the two sides' noise.",
    "beyond_noise": "The change is larger than either side's noise.",
}
CAUSES: dict[str, str] = {}
