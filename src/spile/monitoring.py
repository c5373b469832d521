"""Events, such as the hits and misses of the compilation cache, and listeners for them."""

from typing import Any as _Any

from spile._impl.base import events as _events

_NOT_GIVEN: _Any = ...

record_event = _events.plain.record
register_event_listener = _events.plain.register
unregister_event_listener = _events.plain.unregister
event_listener = _events.plain.listening

register_event_duration_secs_listener = _events.durations.register
unregister_event_duration_listener = _events.durations.unregister
event_duration_listener = _events.durations.listening

register_event_time_span_listener = _events.spans.register
unregister_event_time_span_listener = _events.spans.unregister

register_scalar_listener = _events.scalars.register
unregister_scalar_listener = _events.scalars.unregister


def _record(channel: _events.Channel, event: str, /, *values: object, **kwargs: object) -> None:
    """Listeners get the values that were given, however many there are."""
    channel.record(event, *[x for x in values if x is not _NOT_GIVEN], **kwargs)


def record_event_duration_secs(
    event: str, duration: float = _NOT_GIVEN, *more: object, **kwargs: object
) -> None:
    """Tell the listeners for durations how many seconds something took."""
    _record(_events.durations, event, duration, *more, **kwargs)


def record_event_time_span(
    event: str,
    start_time: float = _NOT_GIVEN,
    end_time: float = _NOT_GIVEN,
    *more: object,
    **kwargs: object,
) -> None:
    """Tell the listeners for time spans when something began and ended."""
    _record(_events.spans, event, start_time, end_time, *more, **kwargs)


def record_scalar(event: str, value: float = _NOT_GIVEN, *more: object, **kwargs: object) -> None:
    """Tell the listeners for scalars of a number."""
    _record(_events.scalars, event, value, *more, **kwargs)


def clear_event_listeners() -> None:
    """Remove all listeners, of every kind."""
    for channel in (_events.plain, _events.durations, _events.spans, _events.scalars):
        channel.listeners.clear()
