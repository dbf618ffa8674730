package iscsi

import (
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/wire"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/initiator"
)

func TestABrokenPDUEndsItsConnectionAlone(t *testing.T) {
	t.Parallel()
	data := pattern(1, 8*block)
	write := initiator.Write(0, data)
	solicited := func(s *initiator.Session) initiator.PDU {
		r2t, err := s.Exchange(s.CommandPDU(write), initiator.OpR2T)
		must(t, err)
		return s.DataOut(r2t.Get(initiator.TaskTag), r2t.Get(initiator.TransferTag), data, 0, len(data))[0]
	}
	flipped := func(index int) func(s *initiator.Session) []byte {
		return func(s *initiator.Session) []byte {
			wire := s.Encode(withImmediateData(s, write))
			wire[index] ^= 1
			return wire
		}
	}
	g := newTarget(t)
	bystander := g.login()
	for name, c := range map[string]struct {
		keys initiator.Keys
		wire func(s *initiator.Session) []byte
	}{
		"a segment of 16 MiB": {
			nil, func(*initiator.Session) []byte { return []byte{initiator.OpCommand, 5: 0xff, 0xff, 0xff, 47: 0} },
		},
		"a wrong header digest": {initiator.Keys{"HeaderDigest": "CRC32C"}, flipped(41)},
		"a wrong data digest":   {initiator.Keys{"DataDigest": "CRC32C"}, flipped(100)},
		"a second login": {
			nil, func(s *initiator.Session) []byte { return s.Encode(loginRequest(0x87, g.hello())) },
		},
		"a gap in CmdSN": {nil, func(s *initiator.Session) []byte {
			s.CommandPDU(testUnitReady)
			return s.Encode(withImmediateData(s, write))
		}},
		"forbidden immediate data": {initiator.Keys{"ImmediateData": "No"}, func(s *initiator.Session) []byte {
			return s.Encode(withImmediateData(s, write))
		}},
		"too long a first burst": {initiator.Keys{"FirstBurstLength": "1024"}, func(s *initiator.Session) []byte {
			return s.Encode(withImmediateData(s, write))
		}},
		"forbidden unsolicited data": {initiator.Keys{"InitialR2T": "Yes"}, func(s *initiator.Session) []byte {
			p := s.CommandPDU(write)
			p.Header[1] &^= initiator.Final
			return s.Encode(p)
		}},
		"more than was asked for": {nil, func(s *initiator.Session) []byte {
			p := solicited(s)
			p.Data = slices.Concat(data, data)
			return s.Encode(p)
		}},
		"a wrong transfer tag": {
			nil, func(s *initiator.Session) []byte { return s.Encode(solicited(s).With(initiator.TransferTag, 999)) },
		},
		"a tag in use": {nil, func(s *initiator.Session) []byte {
			tag := solicited(s).Get(initiator.TaskTag)
			return s.Encode(withImmediateData(s, write).With(initiator.TaskTag, tag))
		}},
		"too much text": {nil, func(s *initiator.Session) []byte {
			text := s.Request(initiator.OpText, initiator.Continue, make([]byte, maxTextBytes+1))
			return s.Encode(text.With(initiator.TransferTag, initiator.NoTag))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := g.loginWith(c.keys)
			_, err := s.Write(c.wire(s))
			must(t, err)
			wantClosed(t, s.Conn)
			wantBytes(t, "the disk", run(t, bystander, initiator.Read(0, 8)), make([]byte, len(data)))
		})
	}
}

func TestMistakesThatTheSessionSurvives(t *testing.T) {
	t.Parallel()
	g := newTarget(t)
	s, data := g.login(), pattern(1, 2*block)

	for _, distance := range []uint32{commandWindow, 1<<32 - 1} { // Outside the window: ignored.
		p := s.Request(initiator.OpNOPOut|initiator.Immediate, initiator.Final, nil)
		p.Header[0] = initiator.OpNOPOut
		must(t, s.Send(p.With(initiator.CmdSN, p.Get(initiator.CmdSN)+distance)))
	}
	requireNoResponse(t, s)

	must(t, s.Send(s.Request(0x1c|initiator.Immediate, initiator.Final, nil)))
	if reason := next(t, s, initiator.OpReject).Header[2]; reason != rejectNotSupported {
		t.Errorf("an unknown opcode was rejected for reason %d", reason)
	}

	s.SegmentBytes = block
	r2t, err := s.Exchange(s.CommandPDU(initiator.Write(0, data)), initiator.OpR2T)
	must(t, err)
	pdus := s.DataOut(r2t.Get(initiator.TaskTag), r2t.Get(initiator.TransferTag), data, 0, len(data))
	must(t, s.Send(pdus[0].With(initiator.BufferOffset, block), pdus[1].With(initiator.BufferOffset, 0)))
	if got := initiator.ReplyOf(next(t, s, initiator.OpResponse)).Status; got != initiator.Check(0xb, 0x47, 0x05) {
		t.Errorf("Data-Out in the wrong order gave %v", got)
	}
	wantStatus(t, s, initiator.Write(1<<63, data), initiator.Check(5, 0x21, 0))
	wantBytes(t, "the disk", run(t, s, initiator.Read(0, 2)), make([]byte, len(data)))
}

func TestTheWindowClosesWhileCommandsWait(t *testing.T) {
	t.Parallel()
	s := newTarget(t).login()
	write := initiator.Write(0, make([]byte, block))
	var r2t initiator.PDU
	for i := range commandWindow + maxImmediateTasks {
		p := s.Request(initiator.OpCommand|initiator.Immediate, 0, nil)
		if i < commandWindow {
			p = s.CommandPDU(write)
		} else {
			p.Header[1] = 0xa1
			copy(p.Header[32:], write.CDB)
		}
		must(t, s.Send(p.With(initiator.ExpectedLength, block)))
		r2t = next(t, s, initiator.OpR2T)
	}
	if r2t.Get(initiator.MaxCmdSN) != r2t.Get(initiator.ExpCmdSN)-1 {
		t.Errorf("the window is from %d to %d, want it closed",
			r2t.Get(initiator.ExpCmdSN), r2t.Get(initiator.MaxCmdSN))
	}
	must(t, s.Send(s.Request(initiator.OpCommand|initiator.Immediate, initiator.Final, nil),
		s.CommandPDU(testUnitReady)))
	if reason := next(t, s, initiator.OpReject).Header[2]; reason != rejectTooManyImmediate {
		t.Errorf("one immediate command too many was rejected for reason %d", reason)
	}
	requireNoResponse(t, s)
}

func TestLoginsAndDiscoveriesThatNeverFinishAreEnded(t *testing.T) {
	t.Parallel()
	g := newTarget(t, func(s *Server) { s.limits.login = 50 * time.Millisecond })
	silent, halting := g.dial(), g.dial()
	_, _ = halting.Write([]byte{initiator.OpLogin}) // It may have been ended already.
	wantClosed(t, silent)
	wantClosed(t, halting)

	g = newTarget(t, func(s *Server) { s.limits.login, s.limits.discovery = time.Hour, 50*time.Millisecond })
	discovery := g.dial()
	must(t, discovery.Send(loginRequest(0x87, "InitiatorName=iqn.x\x00SessionType=Discovery\x00")))
	wantClosed(t, discovery) // Perhaps before the login's response has left.
	if refusals := g.store.Refusals(); len(refusals) > 0 {
		t.Errorf("the discovery was refused: %v", refusals)
	}
}

func TestSilentConnectionsAreEvictedAndSessionsAreLimited(t *testing.T) {
	t.Parallel()
	g := newTarget(t, func(s *Server) { s.limits.pendingLogins, s.limits.sessions = 4, 2 })
	established, oldest := g.login(), g.dial()
	for range 10 {
		g.dial()
	}
	g.login()
	wantClosed(t, oldest)
	wantStatus(t, established, testUnitReady, statusGood)
	if _, err := initiator.Login(g.config()); !errors.Is(err, initiator.LoginError(outOfResources)) {
		t.Errorf("a third session gave %v", err)
	}
}

// stopReading asks for far more than a socket holds, and reads none of it.
func stopReading(t *testing.T, s *initiator.Session) {
	var reads []initiator.PDU
	for range commandWindow {
		reads = append(reads, s.CommandPDU(initiator.Read(0, 16<<20/block)))
	}
	must(t, s.Send(reads...))
}

func TestPeersThatStopReadingStallNobody(t *testing.T) {
	t.Parallel()
	for name, path := range paths {
		g := newTarget(t, path)
		// A socket may fill before its reader has started all of its workers, so no fixed number of peers is sure to
		// exhaust the budget.
		var peers int64
		await.Until(t, "they have used the budget up", func() bool {
			stopReading(t, g.login())
			peers++
			return peers >= wire.WorkerBudgetBytes/(wire.MaxConnWorkers*maxSegmentBytes)+2 &&
				(name != "workers" || g.budget.UsedBytes() >= wire.WorkerBudgetBytes)
		})
		s, data := g.login(), pattern(1, 1<<20)
		run(t, s, initiator.WriteFUA(0, data))
		wantBytes(t, "a read beside them", run(t, s, initiator.Read(0, len(data)/block)), data)
		// Each session always gets one worker, and briefly counts a second one before that is refused.
		if used := g.budget.UsedBytes(); used > wire.WorkerBudgetBytes+2*(peers+1)*maxSegmentBytes {
			t.Errorf("%s: workers hold %d bytes", name, used)
		}
		g.volume.Change(readOnly) // Neither fence waits for them.
		g.volume.Change(deny)
		if used := g.budget.UsedBytes(); used != 0 {
			t.Errorf("%s: after the fence, workers hold %d bytes", name, used)
		}
	}
}

func TestAPeerThatStopsReadingIsDropped(t *testing.T) {
	t.Parallel()
	g := newTarget(t, func(s *Server) { s.limits.ping = 500 * time.Millisecond })
	stopReading(t, g.login())
	await.Until(t, "the connection has ended", func() bool { return g.connectionCount() == 0 })
}

func TestAHungVolumeStallsNoOther(t *testing.T) {
	t.Parallel()
	g, gate := newGatedTarget(t, "write")
	for range wire.WorkerBudgetBytes / (wire.MaxConnWorkers * maxSegmentBytes) {
		s := g.login()
		for range wire.MaxConnWorkers {
			must(t, s.Send(withImmediateData(s, initiator.Write(0, make([]byte, maxSegmentBytes)))))
		}
	}
	gate.await(t, wire.WorkerBudgetBytes/maxSegmentBytes)
	config := g.config()
	config.Target = targetName(g.store.AddDisk("other").ID)
	run(t, logIn(t, config), initiator.Read(0, 2048))
}

// sendAndDrain sends bytes, and requires the target to close the connection once they have ended.
func sendAndDrain(t *testing.T, conn *initiator.Conn, wire []byte) {
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(timeout)))
	go func() {
		_, _ = conn.Write(wire) // The target may close first.
		_ = conn.Conn.(*net.TCPConn).CloseWrite()
	}()
	var netErr net.Error
	if _, err := io.Copy(io.Discard, conn); errors.As(err, &netErr) && netErr.Timeout() {
		t.Fatal("the connection hangs")
	}
	_ = conn.Conn.(*net.TCPConn).SetLinger(0) // A fuzzer would run out of ports.
}

func encode(pdus ...initiator.PDU) (wire []byte) {
	for _, p := range pdus {
		wire = append(wire, new(initiator.Conn).Encode(p)...)
	}
	return wire
}

// FuzzLogin checks that no stream of bytes bypasses CHAP or harms the server. Run it and FuzzSession with
// -fuzzminimizetime 1x, because their coverage varies between runs and minimizing never ends.
func FuzzLogin(f *testing.F) {
	g := newTarget(f)
	g.volume = g.store.AddDisk("fixed", requireCHAP, func(e *access.Export) { e.ID = store.ID{1} })
	f.Add(encode(loginRequest(0x87, g.hello()+"MaxBurstLength=0x400\x00HeaderDigest=CRC32C,None\x00")))
	f.Add(encode(loginRequest(0x40, g.hello()), loginRequest(0, "AuthMethod=None,CHAP\x00"),
		loginRequest(0, "CHAP_A=8,5\x00"),
		loginRequest(0x83, "CHAP_N=node\x00CHAP_R=0bAAAA\x00CHAP_I=1\x00CHAP_C=0x01\x00")))
	f.Add(encode(loginRequest(0x87, "InitiatorName=iqn.x\x00SessionType=Discovery\x00FirstBurstLength=512\x00"),
		initiator.PDU{Header: [48]byte{initiator.OpText, initiator.Final},
			Data: []byte("SendTargets=All\x00")}.With(initiator.TransferTag, initiator.NoTag)))
	f.Fuzz(func(t *testing.T, wire []byte) {
		conn, err := initiator.Dial(g.address)
		must(t, err)
		sendAndDrain(t, conn, wire)
		if g.store.Table.ByID(g.volume.ID).Meter() != nil {
			t.Fatal("the volume was attached without its secret")
		}
	})
}

// FuzzSession checks that no stream of bytes after a login hangs the session or leaks a resource.
func FuzzSession(f *testing.F) {
	g := newTarget(f)
	_, err := g.volume.Acquire() // So that no logout flushes.
	must(f, err)
	f.Cleanup(g.volume.Release)
	data := pattern(1, 2*block)
	for _, seed := range []func(s *initiator.Session) []byte{
		func(s *initiator.Session) []byte {
			return encode(withImmediateData(s, initiator.Write(1, data)), ordered(s.CommandPDU(initiator.Read(0, 256))))
		},
		func(s *initiator.Session) []byte {
			write := s.CommandPDU(compareAndWrite(0, data[:block], data[block:]))
			return encode(write, s.DataOut(write.Get(initiator.TaskTag), 1, data, 0, len(data))[0],
				management(s, functionAbortTask, write))
		},
		func(s *initiator.Session) []byte {
			text := s.Request(initiator.OpText, initiator.Final,
				[]byte("SendTargets=\x00MaxRecvDataSegmentLength=512\x00"))
			return encode(text.With(initiator.TransferTag, initiator.NoTag),
				s.Request(initiator.OpNOPOut, initiator.Final, data),
				management(s, functionLogicalUnitReset, text), s.Request(initiator.OpLogout, initiator.Final, nil))
		},
	} {
		s := g.login()
		f.Add(seed(s))
		must(f, s.Logout())
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		s, err := initiator.Login(g.config())
		must(t, err)
		sendAndDrain(t, s.Conn, wire)
		await.Until(t, "the session is gone", func() bool { return g.connectionCount() == 0 })
		if used := g.budget.UsedBytes(); used != 0 {
			t.Fatalf("workers still hold %d bytes", used)
		}
	})
}

// FuzzKeys checks that valid text gets a valid response, and that the data path can use the negotiated lengths.
func FuzzKeys(f *testing.F) {
	f.Add([]byte("MaxBurstLength=0X201\x00FirstBurstLength=16777215\x00" +
		"MaxRecvDataSegmentLength=513\x00DataDigest=,CRC32C\x00X=\x00"))
	f.Fuzz(func(t *testing.T, text []byte) {
		request, err := parseKeys(text)
		if err != nil {
			return
		}
		var reply answer
		p := defaultParameters
		for _, each := range request {
			reply.add(each.key, p.negotiate(each.key, each.value))
			parseBinary(each.value)
		}
		if answers, err := parseKeys(reply); err != nil || len(answers) != len(request) {
			t.Errorf("the answer %q gave %v", reply, err)
		}
		if p.maxBurst < block || p.maxBurst%block != 0 || p.firstBurst > p.maxBurst ||
			p.maxSendSegment < block || p.maxSendSegment > maxSegmentBytes {
			t.Errorf("negotiated %+v", p)
		}
	})
}
