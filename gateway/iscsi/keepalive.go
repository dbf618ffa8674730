package iscsi

import "time"

func (c *connection) nopOut(p pdu) {
	if p.InitiatorTaskTag() == reservedTag { // The PDU answers the target's ping, or asks for no response.
		return
	}
	h := newHeader(opNOPIn, flagFinal, p.InitiatorTaskTag())
	h.setLUN(p.LUN())
	h.setTargetTransferTag(reservedTag)
	c.reply(&h, p.data[:min(len(p.data), c.parameters.maxSendSegment)])
}

// maxSilentRounds is how many ping intervals may pass in which a peer neither sends nor reads.
const maxSilentRounds = 3

// keepAlive pings a silent initiator, and closes the connection of one that is dead or has stopped reading.
func (c *connection) keepAlive() {
	ticker := time.NewTicker(c.server.limits.ping)
	defer ticker.Stop()
	for silentRounds := 0; ; {
		select {
		case <-c.done:
			return
		case <-ticker.C:
		}
		silentRounds++
		switch {
		case c.peerActive.Swap(false):
			silentRounds = 0
		case silentRounds < maxSilentRounds:
			go c.ping() // It may wait for the socket.
		default:
			c.server.warn("iSCSI connection closed, because the initiator neither sends nor reads",
				"initiator", c.client.Name, "address", c.client.Address)
			c.close()
			return
		}
	}
}

func (c *connection) ping() {
	h := newHeader(opNOPIn, flagFinal, reservedTag) // A TargetTransferTag that is not reserved requests a response.
	c.mu.Lock()
	defer c.mu.Unlock()
	c.numbering.stamp(&h, false)
	c.out.put(&h, nil)
	c.out.flush()
}
