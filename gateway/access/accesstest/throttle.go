package accesstest

import (
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/throttle"
)

// Throttle limits the volume's bandwidth to 1 MiB/s, and gives it a backlog of so many seconds.
func (v *Volume) Throttle(backlogSeconds int64) *throttle.Limiter {
	const perSecond = 1 << 20
	v.Change(func(e *access.Export) { e.Limits = throttle.Limits{BytesPerSecond: perSecond} })
	limiter := v.store.Table.ByID(v.ID).Limiter()
	limiter.Reserve(backlogSeconds * perSecond)
	return limiter
}

// Unthrottle removes the volume's limits.
func (v *Volume) Unthrottle() { v.Change(func(e *access.Export) { e.Limits = throttle.Limits{} }) }
