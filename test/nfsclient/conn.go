// Package nfsclient is a small NFSv4.1 and 4.2 client for tests. It encodes with buildbarn/go-xdr, and so shares
// no code with the server. It caches nothing and retries nothing: each method is one COMPOUND, and what it
// returns is what the server said.
package nfsclient

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	nfs "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"
	"github.com/buildbarn/go-xdr/pkg/protocols/rpcv2"
)

const (
	program         = 100003
	version         = 4
	procCompound    = 1
	callbackProgram = 0x4000_0000
	lastFragment    = 1 << 31
	maxMessageBytes = 1<<20 + 4096
	patience        = 2 * time.Minute
)

// Options says where and as whom to connect.
type Options struct {
	Address  string         // HOST:PORT.
	From     netip.AddrPort // Optional. A zero port means any.
	Owner    string         // The client's name.
	Verifier [8]byte        // Changing it says that the client has restarted.
	Minor    uint32         // Zero means 2.
}

// Client is one connection, and the session on it. It is not safe for concurrent use.
type Client struct {
	Options
	UID, GID uint32 // Of the calls from now on.
	ID       uint64
	Session  [16]byte
	Sequence uint32 // The last that was used on the one slot.
	Flags    uint32 // The status flags of the last SEQUENCE.

	// Notices receives the CB_NOTIFY_LOCK callbacks.
	Notices chan nfs.CbNotifyLock4args

	socket  net.Conn
	sending sync.Mutex
	xid     uint32
	replies chan []byte // Closed when the connection ends.
}

// Dial connects, and sends nothing.
func Dial(options Options) (*Client, error) {
	dialer := net.Dialer{Timeout: patience}
	if options.From.IsValid() {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(options.From)
	}
	socket, err := dialer.Dial("tcp", options.Address)
	if err != nil {
		return nil, err
	}
	if options.Minor == 0 {
		options.Minor = 2
	}
	c := &Client{
		Options: options, Notices: make(chan nfs.CbNotifyLock4args, 64), socket: socket, replies: make(chan []byte, 1),
	}
	go c.receive()
	return c, nil
}

// Disconnect closes the connection abruptly, as a crash would.
func (c *Client) Disconnect() {
	_ = c.socket.(*net.TCPConn).SetLinger(0) // A source port can be used again at once.
	_ = c.socket.Close()
}

// Encode returns the XDR of values.
func Encode[T io.WriterTo](values ...T) []byte {
	var buffer bytes.Buffer
	for _, value := range values {
		if _, err := value.WriteTo(&buffer); err != nil {
			panic(err) // A bytes.Buffer takes everything, so the value breaks a limit of the protocol.
		}
	}
	return buffer.Bytes()
}

// Call sends the arguments of a COMPOUND as they are, and returns the results undecoded.
func (c *Client) Call(args []byte) ([]byte, error) {
	c.xid++
	cred := Encode(&rpcv2.AuthsysParms{Machinename: "nfsclient", Uid: c.UID, Gid: c.GID})
	header := &rpcv2.RpcMsg{Xid: c.xid, Body: &rpcv2.RpcMsgBody_CALL{Cbody: rpcv2.CallBody{
		Rpcvers: 2, Prog: program, Vers: version, Proc: procCompound,
		Cred: rpcv2.OpaqueAuth{Flavor: rpcv2.AUTH_SYS, Body: cred},
	}}}
	if err := c.send(header, args); err != nil {
		return nil, err
	}
	select {
	case results, open := <-c.replies:
		if !open {
			return nil, io.ErrUnexpectedEOF
		} else if results == nil {
			return nil, errRejected
		}
		return results, nil
	case <-time.After(patience):
		c.Disconnect()
		return nil, fmt.Errorf("no reply within %v", patience)
	}
}

// errRejected means that the RPC layer rejected a call.
var errRejected = errors.New("the call was rejected")

func (c *Client) send(header *rpcv2.RpcMsg, body []byte) error {
	head := Encode(header)
	mark := binary.BigEndian.AppendUint32(nil, lastFragment|uint32(len(head)+len(body)))
	c.sending.Lock()
	defer c.sending.Unlock()
	_, err := (&net.Buffers{mark, head, body}).WriteTo(c.socket)
	return err
}

func (c *Client) receive() {
	defer close(c.replies)
	for {
		var mark uint32
		if binary.Read(c.socket, binary.BigEndian, &mark) != nil || mark^lastFragment > maxMessageBytes {
			return
		}
		record := make([]byte, mark^lastFragment)
		if _, err := io.ReadFull(c.socket, record); err != nil {
			return
		}
		var message rpcv2.RpcMsg
		n, err := message.ReadFrom(bytes.NewReader(record))
		if err != nil {
			return
		}
		reply, isReply := message.Body.(*rpcv2.RpcMsgBody_REPLY)
		if !isReply {
			if c.answerCallback(message.Xid, record[n:]) != nil {
				return
			}
		} else if accepted, ok := reply.Rbody.(*rpcv2.ReplyBody_MSG_ACCEPTED); ok &&
			accepted.Areply.ReplyData.GetStat() == rpcv2.SUCCESS {
			c.replies <- record[n:]
		} else {
			c.replies <- nil
		}
	}
}

func (c *Client) answerCallback(xid uint32, body []byte) error {
	var args nfs.CbCompound4args
	if _, err := args.ReadFrom(bytes.NewReader(body)); err != nil {
		return err
	}
	var results nfs.CbCompound4res
	for _, op := range args.Argarray {
		switch op := op.(type) {
		case *nfs.NfsCbArgop4_OP_CB_SEQUENCE:
			results.Resarray = append(results.Resarray,
				&nfs.NfsCbResop4_OP_CB_SEQUENCE{Opcbsequence: &nfs.CbSequence4res_NFS4_OK{
					CsrResok4: nfs.CbSequence4resok{
						CsrSessionid: op.Opcbsequence.CsaSessionid, CsrSequenceid: op.Opcbsequence.CsaSequenceid,
					},
				}})
		case *nfs.NfsCbArgop4_OP_CB_NOTIFY_LOCK:
			results.Resarray = append(results.Resarray, &nfs.NfsCbResop4_OP_CB_NOTIFY_LOCK{})
			select {
			case c.Notices <- op.OpcbnotifyLock:
			default:
			}
		default:
			return fmt.Errorf("unexpected callback %T", op)
		}
	}
	accepted := &rpcv2.ReplyBody_MSG_ACCEPTED{
		Areply: rpcv2.AcceptedReply{ReplyData: &rpcv2.AcceptedReplyData_SUCCESS{}},
	}
	return c.send(&rpcv2.RpcMsg{Xid: xid, Body: &rpcv2.RpcMsgBody_REPLY{Rbody: accepted}}, Encode(&results))
}
