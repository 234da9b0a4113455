package group

import "time"

const AbandonedAge, SettleTime = abandonedAge, settleTime

// SetClock also has the coordinator begin at that clock's time.
func (o *Offsets) SetClock(now func() time.Time) { o.now, o.began = now, now() }
