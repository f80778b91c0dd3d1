"""DeepSeek's peak hours, which the price data gives for every day, though not every day has them.

Weekends and China's public holidays are off-peak. Which weekdays around a festival are holidays is
announced only late in the year before, so a call on such a day is priced as a lower bound.
"""

from datetime import UTC, date, datetime

from spanloom._calls.prices.catalog import Entry

MAY_BE_HOLIDAY = "DeepSeek's peak rate is left out, since the day may be a holiday in China"

# Their hours were the same on every day.
_V3_MODELS = ("deepseek-chat", "deepseek-chat-v3-0324", "deepseek-reasoner", "deepseek-r1")
# The notes of the price data have these two dates.
_PEAK_HOURS_SINCE = date(2026, 8, 17)
_OFF_PEAK_WEEKENDS_SINCE = date(2026, 8, 23)
_SATURDAY = 5
_OFF_PEAK_HOUR = 12

# The month and day of the Spring, Dragon Boat and Mid-Autumn Festivals.
_LUNAR_FESTIVALS = {
    2026: ((2, 17), (6, 19), (9, 25)),
    2027: ((2, 6), (6, 9), (9, 15)),
    2028: ((1, 26), (5, 28), (10, 3)),
    2029: ((2, 13), (6, 16), (9, 22)),
    2030: ((2, 3), (6, 5), (9, 12)),
}
_DAYS_BEFORE = 2


def priced_at(entry: Entry, at: datetime) -> tuple[datetime, str | None]:
    """Return the time whose rates apply to a call, and why they may be too low, if they may."""
    provider, model = entry
    if provider.id != "deepseek" or model.id in _V3_MODELS:
        return at, None
    # In the peak hours, it is the same day in UTC as in Beijing.
    at = at.astimezone(UTC)
    off_peak = at.replace(hour=_OFF_PEAK_HOUR)
    is_weekend = at.weekday() >= _SATURDAY and at.date() >= _OFF_PEAK_WEEKENDS_SINCE
    if is_weekend or at.date() < _PEAK_HOURS_SINCE:
        return off_peak, None
    is_peak = model.get_prices(at).input_mtok != model.get_prices(off_peak).input_mtok
    if is_peak and _may_be_holiday(at.date()):
        return off_peak, MAY_BE_HOLIDAY
    return at, None


def _may_be_holiday(day: date) -> bool:
    year = day.year
    if year not in _LUNAR_FESTIVALS:
        return True
    spring, dragon_boat, mid_autumn = (date(year, *each) for each in _LUNAR_FESTIVALS[year])
    festivals_and_days_after = (
        (date(year, 1, 1), 2),
        (spring, 7),
        # Qingming is on this day or the next.
        (date(year, 4, 4), 3),
        (date(year, 5, 1), 4),
        (dragon_boat, 2),
        (mid_autumn, 2),
        (date(year, 10, 1), 7),
        (date(year + 1, 1, 1), 0),
    )
    return any(
        -_DAYS_BEFORE <= (day - festival).days <= days_after
        for festival, days_after in festivals_and_days_after
    )
