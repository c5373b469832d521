"""Events, such as the hits and misses of the compilation cache, and listeners for them."""

from spile._impl.base import events as _events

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


def record_event_duration_secs(event: str, duration: float, **kwargs: object) -> None:
    """Tell the listeners for durations how many seconds something took."""
    _events.durations.record(event, duration, **kwargs)


def record_event_time_span(
    event: str, start_time: float, end_time: float, **kwargs: object
) -> None:
    """Tell the listeners for time spans when something began and ended."""
    _events.spans.record(event, start_time, end_time, **kwargs)


def record_scalar(event: str, value: float, **kwargs: object) -> None:
    """Tell the listeners for scalars of a number."""
    _events.scalars.record(event, value, **kwargs)


def clear_event_listeners() -> None:
    """Remove all listeners, of every kind."""
    for channel in (_events.plain, _events.durations, _events.spans, _events.scalars):
        channel.listeners.clear()
