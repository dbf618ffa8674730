package iscsi

import (
	"testing"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/test/initiator"
	"stowage.dev/stowage/test/require"
)

func TestDelayedCommandsHoldUpNothingElse(t *testing.T) {
	t.Parallel()
	g := newTarget(t)
	s, data := g.login(), pattern(1, block)
	run(t, s, initiator.Write(0, data))
	limiter := g.volume.Throttle(100)
	read := s.CommandPDU(initiator.Read(0, 1))
	must(t, s.Send(read, withImmediateData(s, initiator.Write(8, data))))
	requireNoResponse(t, s)

	before, _ := limiter.Delayed()
	run(t, s, initiator.Unmap(1024, 32768))
	run(t, s, initiator.SynchronizeCache())
	after, _ := limiter.Delayed()
	require.Equal(t, before, after)

	manage(t, s, functionAbortTask, read, functionComplete)
	g.volume.Unthrottle()
	require.Equal(t, statusGood, initiator.ReplyOf(next(t, s, initiator.OpResponse)).Status)
	wantBytes(t, "the delayed write", g.image(8*block, block), data)
}

func TestADelayedCommandDoesNotDelayAFence(t *testing.T) {
	t.Parallel()
	g := newTarget(t)
	s := g.login()
	g.volume.Throttle(100)
	must(t, s.Send(s.CommandPDU(initiator.Read(0, 1))))
	requireNoResponse(t, s)
	g.volume.Change(func(e *access.Export) { e.Grants = nil })
	_, err := s.Receive()
	require.Error(t, err) // The read would have been answered, had the fence waited for it.
}

func TestALowLimitAndABacklogNarrowTheWindow(t *testing.T) {
	t.Parallel()
	g := newTarget(t)
	var s *initiator.Session
	windowAfter := func(commands int) uint32 {
		for range commands {
			run(t, s, testUnitReady)
		}
		ping := s.Request(initiator.OpNOPOut|initiator.Immediate, initiator.Final, nil)
		reply, err := s.Exchange(ping, initiator.OpNOPIn)
		must(t, err)
		return reply.Get(initiator.MaxCmdSN) + 1 - reply.Get(initiator.ExpCmdSN)
	}
	g.volume.Throttle(0)
	s = g.login()
	require.Equal(t, 10, windowAfter(0))
	g.volume.Throttle(300)
	require.Equal(t, 1, windowAfter(2*commandWindow))
	g.volume.Unthrottle()
	require.Equal(t, commandWindow, windowAfter(2*commandWindow))
}
