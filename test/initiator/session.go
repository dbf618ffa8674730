package initiator

import (
	"fmt"
	"strings"
)

// Session is a connection in the full feature phase.
type Session struct {
	*Conn
	Agreed       Keys   // The target's answer to the operational keys.
	Algorithm    string // The CHAP_A that the target chose.
	SegmentBytes int    // The most data to send in one PDU. A test may lower it.

	isid                   [6]byte
	firstBurst, maxReceive int
	tag, cmdSN, expStatSN  uint32
}

// Request returns a PDU with a fresh task tag and the next sequence numbers.
func (s *Session) Request(opcode, flags byte, data []byte) PDU {
	s.tag++
	p := PDU{Header: [48]byte{opcode, flags}, Data: data}.
		With(TaskTag, s.tag).With(CmdSN, s.cmdSN).With(ExpStatSN, s.expStatSN)
	if opcode&Immediate == 0 {
		s.cmdSN++
	}
	return p
}

// Next returns the next PDU that is not a ping, and checks its StatSN.
func (s *Session) Next() (PDU, error) {
	for {
		p, err := s.Receive()
		switch op := p.Opcode(); {
		case err != nil:
			return p, err
		case op == OpNOPIn && p.Get(TaskTag) == NoTag:
			pong := s.Request(OpNOPOut|Immediate, Final, nil).With(TaskTag, NoTag).With(TransferTag, p.Get(TransferTag))
			if err := s.Send(pong); err != nil {
				return p, err
			}
			continue
		case op == OpR2T || op == OpDataIn && p.Header[1]&hasStatus == 0:
			return p, nil
		case op != OpLoginResponse && p.Get(StatSN) != s.expStatSN:
			return p, fmt.Errorf("the target sent StatSN %d, want %d", p.Get(StatSN), s.expStatSN)
		}
		s.expStatSN = p.Get(StatSN) + 1
		return p, nil
	}
}

// Exchange sends a request, and requires the next PDU to answer it with this opcode.
func (s *Session) Exchange(request PDU, opcode byte) (PDU, error) {
	if err := s.Send(request); err != nil {
		return PDU{}, err
	}
	p, err := s.Next()
	if err == nil && (p.Opcode() != opcode || p.Get(TaskTag) != request.Get(TaskTag)) {
		err = fmt.Errorf("the target answered % x with % x", request.Header, p.Header)
	}
	return p, err
}

// Text returns the key=value items that answer a text request, over as many PDUs as they take.
func (s *Session) Text(keys Keys) ([]string, error) {
	request := s.Request(OpText, Final, keys.Encode()).With(TransferTag, NoTag)
	for text := ""; ; {
		p, err := s.Exchange(request, OpTextResponse)
		if err != nil {
			return nil, err
		}
		if len(p.Data) > s.maxReceive {
			return nil, fmt.Errorf("the target sent %d bytes of text in one PDU", len(p.Data))
		}
		if text += string(p.Data); p.Header[1]&Final != 0 {
			return strings.FieldsFunc(text, func(r rune) bool { return r == 0 }), nil
		}
		request = s.Request(OpText, Final, nil).With(TaskTag, p.Get(TaskTag)).With(TransferTag, p.Get(TransferTag))
	}
}

// Logout sends a Logout Request, waits for the response, and closes the connection.
func (s *Session) Logout() error {
	defer s.Close()
	_, err := s.Exchange(s.Request(OpLogout|Immediate, Final, nil), OpLogoutResponse)
	return err
}
