package iscsi

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/access/accesstest"
	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/initiator"
)

func deny(e *access.Export) { e.Grants = nil }

// writeForever keeps 32 writes in flight, each with new content, until the connection ends.
func writeForever(s *initiator.Session) error {
	for count := uint64(1); ; count++ {
		data := bytes.Repeat(be.AppendUint64(nil, count), block)
		if err := s.Send(withImmediateData(s, initiator.Write(count%32*8, data))); err != nil {
			return err
		}
		if count < 32 {
			continue
		}
		p, err := s.Next()
		if err != nil {
			return err
		}
		if status := initiator.ReplyOf(p).Status; status != statusGood {
			return status
		}
	}
}

func TestNoByteChangesAfterDenyReturns(t *testing.T) {
	t.Parallel()
	const span = 32 * 8 * block
	delayed := slow(func(string) error { time.Sleep(time.Millisecond); return nil })
	for _, path := range []func(*Server){paths["reader"], delayed} {
		g := newTarget(t, path)
		for range 10 {
			g.volume.Change(func(e *access.Export) { e.Grants = accesstest.Loopback(access.Rights{}) })
			s, before := g.login(), g.image(0, span)
			writer := background(func() error { return writeForever(s) })
			await.Until(t, "the writer writes", func() bool { return !bytes.Equal(g.image(0, span), before) })

			g.volume.Change(deny)
			fenced := g.image(0, span)
			if count := g.connectionCount(); count != 0 {
				t.Fatalf("%d sessions outlive the fence", count)
			}
			if err := <-writer; errors.As(err, new(initiator.Status)) {
				t.Fatalf("the writer got %v, want only the end of its connection", err)
			}
			if _, err := initiator.Login(g.config()); !errors.Is(err, initiator.LoginError(authorizationFailure)) {
				t.Fatalf("a new login gave %v", err)
			}
			await.Until(t, "the refused connection is gone", func() bool { return g.connectionCount() == 0 })
			wantBytes(t, "the image after the fence", g.image(0, span), fenced)
		}
	}
}

// stuckWrite returns a session with a write that waits at the gate, and that write.
func stuckWrite(t *testing.T, config initiator.Config, gate *gate) (*initiator.Session, initiator.PDU) {
	s := logIn(t, config)
	write := withImmediateData(s, initiator.Write(0, pattern(1, block)))
	must(t, s.Send(write))
	gate.await(t, 1)
	return s, write
}

func TestDenyWaitsForAWriteThatIsInTheKernel(t *testing.T) {
	t.Parallel()
	g, gate := newGatedTarget(t, "write")
	s, _ := stuckWrite(t, g.config(), gate)
	fence := background(func() bool { g.volume.Change(deny); return true })
	wantClosed(t, s.Conn)
	wantWaiting(t, "the fence", fence)
	gate.open()
	<-fence
}

func TestReinstatementEndsTheEarlierSessionFirst(t *testing.T) {
	t.Parallel()
	g, gate := newGatedTarget(t, "write")
	config := g.config()
	config.ISID = 7
	earlier, _ := stuckWrite(t, config, gate)
	bystander := g.login()
	later := background(func() error { _, err := initiator.Login(config); return err })
	wantClosed(t, earlier.Conn)
	wantWaiting(t, "the new login", later)
	gate.open()
	must(t, <-later)
	wantStatus(t, bystander, testUnitReady, statusGood)
}

func TestShutdownLetsCommandsAnswer(t *testing.T) {
	t.Parallel()
	g, gate := newGatedTarget(t, "write")
	idle := g.login()
	s, _ := stuckWrite(t, g.config(), gate)
	shutdown := background(func() error { return g.Shutdown(t.Context()) })
	wantClosed(t, idle.Conn)
	wantWaiting(t, "the shutdown", shutdown)
	gate.open()
	if got := initiator.ReplyOf(next(t, s, initiator.OpResponse)).Status; got != statusGood {
		t.Errorf("the write gave %v", got)
	}
	must(t, <-shutdown)
	await.Until(t, "the volume is closed", func() bool { return g.volume.Users() == 0 })
}

func management(s *initiator.Session, function byte, of initiator.PDU) initiator.PDU {
	return s.Request(initiator.OpTaskManagement|initiator.Immediate, initiator.Final|function, nil).
		With(initiator.ReferencedTaskTag, of.Get(initiator.TaskTag)).With(initiator.RefCmdSN, of.Get(initiator.CmdSN))
}

func manage(t *testing.T, s *initiator.Session, function byte, of initiator.PDU, want byte) {
	t.Helper()
	response, err := s.Exchange(management(s, function, of), initiator.OpTaskManagementResponse)
	must(t, err)
	if got := response.Header[2]; got != want {
		t.Fatalf("function %d gave response %d, want %d", function, got, want)
	}
}

var statusReset = initiator.Check(6, 0x29, 0x03)

func TestTaskManagementAnswersOnlyWhenTheTaskHasEnded(t *testing.T) {
	t.Parallel()
	for function, afterwards := range map[byte]initiator.Status{
		functionAbortTask: statusGood, functionAbortTaskSet: statusGood, functionClearTaskSet: statusGood,
		functionLogicalUnitReset: statusReset, functionTargetWarmReset: statusReset,
	} {
		g, gate := newGatedTarget(t, "write")
		s, write := stuckWrite(t, g.config(), gate)
		must(t, s.Send(management(s, function, write)))
		requireNoResponse(t, s) // Pings are answered meanwhile, and the function is not.
		gate.open()
		if response := next(t, s, initiator.OpTaskManagementResponse); response.Header[2] != functionComplete {
			t.Errorf("function %d gave response %d", function, response.Header[2])
		}
		wantBytes(t, "the write that had begun", g.image(0, block), write.Data)
		wantStatus(t, s, testUnitReady, afterwards) // And no response to the write comes before this one.
	}
}

func TestAnAbortedWriteTakesNoMoreData(t *testing.T) {
	t.Parallel()
	g := newTarget(t)
	s, other, data := g.login(), g.login(), pattern(1, block)
	begin := func() (write initiator.PDU, dataOut []initiator.PDU) {
		write = s.CommandPDU(initiator.Write(0, data))
		r2t, err := s.Exchange(write, initiator.OpR2T)
		must(t, err)
		return write, s.DataOut(write.Get(initiator.TaskTag), r2t.Get(initiator.TransferTag), data, 0, block)
	}

	write, dataOut := begin()
	manage(t, s, functionAbortTask, write, functionComplete)
	must(t, s.Send(dataOut...))
	manage(t, s, functionAbortTask, write, taskDoesNotExist)

	_, dataOut = begin()
	manage(t, other, functionLogicalUnitReset, initiator.PDU{}, functionComplete)
	must(t, s.Send(dataOut...))
	if got := initiator.ReplyOf(next(t, s, initiator.OpResponse)).Status; got != (initiator.Status{Code: 0x40}) {
		t.Errorf("after another session's reset the write gave %v, want TASK ABORTED", got)
	}
	wantStatus(t, s, testUnitReady, statusReset)
	wantBytes(t, "the disk", g.image(0, block), make([]byte, block))
}

func TestOtherFunctionsOfTaskManagement(t *testing.T) {
	t.Parallel()
	g := newTarget(t)
	s, other := g.login(), g.login()
	manage(t, s, functionAbortTask, s.CommandPDU(testUnitReady), functionComplete) // Numbered, and never sent.
	wantStatus(t, s, testUnitReady, statusGood)
	manage(t, s, functionTaskReassign, initiator.PDU{}, reassignmentNotSupported)
	manage(t, s, 3, initiator.PDU{}, functionNotSupported)
	manage(t, s, functionTargetColdReset, initiator.PDU{}, functionComplete)
	wantClosed(t, s.Conn)
	wantClosed(t, other.Conn)

	g.volume.Change(readOnly)
	manage(t, g.login(), functionLogicalUnitReset, initiator.PDU{}, authorizationFailed)
}

func ordered(p initiator.PDU) initiator.PDU {
	p.Header[1] = p.Header[1]&^7 | attributeOrdered
	return p
}

func TestAnOrderedCommandWaitsForEarlierOnes(t *testing.T) {
	t.Parallel()
	g, gate := newGatedTarget(t, "write")
	s, write := stuckWrite(t, g.config(), gate)
	must(t, s.Send(ordered(s.CommandPDU(initiator.Read(0, 1)))))
	first := background(func() initiator.PDU { p, _ := s.Next(); return p })
	wantWaiting(t, "the ordered read", first)
	gate.open()
	<-first
	wantBytes(t, "the ordered read", next(t, s, initiator.OpDataIn).Data, write.Data)

	must(t, s.Send(s.CommandPDU(initiator.Write(0, write.Data))))
	next(t, s, initiator.OpR2T)
	response, err := s.Exchange(ordered(s.CommandPDU(testUnitReady)), initiator.OpResponse)
	if must(t, err); initiator.ReplyOf(response).Status != (initiator.Status{Code: 0x08}) {
		t.Errorf("behind a write that lacks its data it gave %v, want BUSY", initiator.ReplyOf(response).Status)
	}
}

// A large read may still be in the socket when a later write changes its blocks.
func TestLaterWritesDoNotShowInAReadThatMustComeFirst(t *testing.T) {
	t.Parallel()
	const readBytes = 64 << 10
	before, after := pattern(1, readBytes), pattern(2, readBytes)
	startRead := func(g *target) *initiator.Session {
		s := g.login()
		run(t, s, initiator.Write(0, before))
		must(t, s.Send(s.CommandPDU(initiator.Read(0, readBytes/block))))
		meter := g.store.Table.ByID(g.volume.ID).Meter()
		await.Until(t, "the read has been answered", func() bool { return meter.Totals().ReadBytes > 0 })
		return s
	}

	g := newTarget(t)
	other := g.login()
	s := startRead(g)
	run(t, other, initiator.Write(0, after))
	wantBytes(t, "a read before another session's write", next(t, s, initiator.OpDataIn).Data, before)

	g = newTarget(t)
	s = startRead(g)
	meter := g.store.Table.ByID(g.volume.ID).Meter()
	answered := meter.Totals().Operations
	must(t, s.Send(ordered(withImmediateData(s, initiator.Write(0, after)))))
	await.Until(t, "the write has been answered", func() bool { return meter.Totals().Operations > answered })
	wantBytes(t, "a read before an ordered write", next(t, s, initiator.OpDataIn).Data, before)
}

func TestKeepaliveFindsADeadPeer(t *testing.T) {
	t.Parallel()
	g := newTarget(t, func(s *Server) { s.limits.ping = 500 * time.Millisecond })
	s := g.login()
	for range 2 { // One that answers is pinged again.
		ping, err := s.Receive()
		if must(t, err); ping.Opcode() != initiator.OpNOPIn || ping.Get(initiator.TransferTag) == initiator.NoTag {
			t.Fatalf("got % x, want a NOP-In that asks for an answer", ping.Header)
		}
		pong := s.Request(initiator.OpNOPOut|initiator.Immediate, initiator.Final, nil)
		must(t, s.Send(pong.With(initiator.TaskTag, initiator.NoTag)))
	}
	wantClosed(t, s.Conn)
	await.Until(t, "the volume is closed", func() bool { return g.volume.Users() == 0 })
}

func TestNOPOutIsEchoed(t *testing.T) {
	t.Parallel()
	s := newTarget(t).login()
	echo, err := s.Exchange(s.Request(initiator.OpNOPOut, initiator.Final, []byte("hello")), initiator.OpNOPIn)
	must(t, err)
	wantBytes(t, "the echo", echo.Data, []byte("hello"))
}
