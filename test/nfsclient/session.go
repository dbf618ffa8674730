package nfsclient

import (
	"bytes"
	"fmt"

	nfs "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"
)

// Op is an operation with its arguments.
type Op = nfs.NfsArgop4

// Results holds one result for each operation that the server evaluated.
type Results []nfs.NfsResop4

// Status is the error of a COMPOUND that the server answered.
type Status nfs.Nfsstat4

func (s Status) Error() string {
	return fmt.Sprintf("%s (%d)", nfs.Nfsstat4_name[nfs.Nfsstat4(s)], int32(s))
}

// Last returns the last result of type T, or nil.
func Last[T nfs.NfsResop4](results Results) (found T) {
	for _, result := range results {
		if typed, ok := result.(T); ok {
			found = typed
		}
	}
	return found
}

// Decode reads the results of a COMPOUND. Its status, unless that is NFS4_OK, comes with them as a [Status].
func Decode(reply []byte) (Results, error) {
	var results nfs.Compound4res
	n, err := results.ReadFrom(bytes.NewReader(reply))
	switch {
	case err != nil:
		return nil, fmt.Errorf("a malformed reply: %w", err)
	case int(n) != len(reply):
		return nil, fmt.Errorf("%d bytes follow the reply", len(reply)-int(n))
	case results.Status != nfs.NFS4_OK:
		return results.Resarray, Status(results.Status)
	}
	return results.Resarray, nil
}

// Compound sends just these operations.
func (c *Client) Compound(ops ...Op) (Results, error) {
	reply, err := c.Call(Encode(&nfs.Compound4args{Minorversion: c.Minor, Argarray: ops}))
	if err != nil {
		return nil, err
	}
	return Decode(reply)
}

// Next returns the SEQUENCE of the next request.
func (c *Client) Next() *nfs.NfsArgop4_OP_SEQUENCE {
	c.Sequence++
	return &nfs.NfsArgop4_OP_SEQUENCE{Opsequence: nfs.Sequence4args{SaSessionid: c.Session, SaSequenceid: c.Sequence}}
}

// Do sends operations in the session. With none, it renews the lease.
func (c *Client) Do(ops ...Op) (Results, error) {
	results, err := c.Compound(append([]Op{c.Next()}, ops...)...)
	if len(results) > 0 {
		if ok, entered := Last[*nfs.NfsResop4_OP_SEQUENCE](
			results[:1]).Opsequence.(*nfs.Sequence4res_NFS4_OK); entered {
			c.Flags = ok.SrResok4.SrStatusFlags
		} else {
			c.Sequence--
		}
	}
	return results, err
}

// Connect dials, starts a session, and says that it has nothing to reclaim.
func Connect(options Options) (*Client, error) {
	c, err := Dial(options)
	if err != nil {
		return nil, err
	}
	if err = c.Start(); err == nil {
		err = c.ReclaimComplete()
	}
	if err != nil {
		c.Disconnect()
		return nil, err
	}
	return c, nil
}

// Start gets a client ID and a session.
func (c *Client) Start() error {
	exchanged, err := c.ExchangeID()
	if err != nil {
		return err
	}
	return c.CreateSession(exchanged.EirSequenceid, Channel)
}

// ExchangeID sets ID.
func (c *Client) ExchangeID() (nfs.ExchangeId4resok, error) {
	results, err := c.Compound(&nfs.NfsArgop4_OP_EXCHANGE_ID{OpexchangeId: nfs.ExchangeId4args{
		EiaClientowner:  nfs.ClientOwner4{CoVerifier: c.Verifier, CoOwnerid: []byte(c.Owner)},
		EiaStateProtect: &nfs.StateProtect4A_SP4_NONE{},
	}})
	if err != nil {
		return nfs.ExchangeId4resok{}, err
	}
	ok := Last[*nfs.NfsResop4_OP_EXCHANGE_ID](results).OpexchangeId.(*nfs.ExchangeId4res_NFS4_OK).EirResok4
	c.ID = ok.EirClientid
	return ok, nil
}

// Channel is what Start asks for.
var Channel = nfs.ChannelAttrs4{
	CaMaxrequestsize: maxMessageBytes, CaMaxresponsesize: maxMessageBytes, CaMaxresponsesizeCached: 4096,
	CaMaxoperations: 64, CaMaxrequests: 8,
}

// CreateSession sets Session. The connection is its backchannel too.
func (c *Client) CreateSession(sequence uint32, fore nfs.ChannelAttrs4) error {
	results, err := c.Compound(&nfs.NfsArgop4_OP_CREATE_SESSION{OpcreateSession: nfs.CreateSession4args{
		CsaClientid: c.ID, CsaSequence: sequence, CsaFlags: nfs.CREATE_SESSION4_FLAG_CONN_BACK_CHAN,
		CsaForeChanAttrs: fore, CsaBackChanAttrs: Channel,
		CsaCbProgram: callbackProgram, CsaSecParms: []nfs.CallbackSecParms4{&nfs.CallbackSecParms4_AUTH_NONE{}},
	}})
	if err == nil {
		ok := Last[*nfs.NfsResop4_OP_CREATE_SESSION](results).OpcreateSession.(*nfs.CreateSession4res_NFS4_OK)
		c.Session, c.Sequence = ok.CsrResok4.CsrSessionid, 0
	}
	return err
}

// ReclaimComplete must come before the first open that is not a reclaim.
func (c *Client) ReclaimComplete() error {
	_, err := c.Do(&nfs.NfsArgop4_OP_RECLAIM_COMPLETE{})
	return err
}

// Stop destroys the session and the client ID, as an unmount does, and disconnects.
func (c *Client) Stop() error {
	defer c.Disconnect()
	_, err := c.Compound(&nfs.NfsArgop4_OP_DESTROY_SESSION{
		OpdestroySession: nfs.DestroySession4args{DsaSessionid: c.Session},
	})
	if err == nil {
		_, err = c.Compound(&nfs.NfsArgop4_OP_DESTROY_CLIENTID{
			OpdestroyClientid: nfs.DestroyClientid4args{DcaClientid: c.ID},
		})
	}
	return err
}
