package group

import "time"

const AbandonedAge, EvictionDelay = abandonedAge, evictionDelay

// SetClock replaces the clock, and makes the coordinator begin at that clock's current time.
func (o *Offsets) SetClock(now func() time.Time) { o.now, o.began = now, now() }
