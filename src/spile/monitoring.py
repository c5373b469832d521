"""Events, such as the hits and misses of the compilation cache, and listeners for them."""

from spile._impl.base import events as _events

record_event = _events.plain.record
register_event_listener = _events.plain.register
unregister_event_listener = _events.plain.unregister
event_listener = _events.plain.listening

record_event_duration_secs = _events.durations.record
register_event_duration_secs_listener = _events.durations.register
unregister_event_duration_listener = _events.durations.unregister
event_duration_listener = _events.durations.listening

record_event_time_span = _events.spans.record
register_event_time_span_listener = _events.spans.register
unregister_event_time_span_listener = _events.spans.unregister

record_scalar = _events.scalars.record
register_scalar_listener = _events.scalars.register
unregister_scalar_listener = _events.scalars.unregister


def clear_event_listeners() -> None:
    """Remove all listeners, of every kind."""
    for channel in (_events.plain, _events.durations, _events.spans, _events.scalars):
        channel.listeners.clear()
