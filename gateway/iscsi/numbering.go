package iscsi

// commandWindow is how many commands an initiator may have outstanding.
const commandWindow = 128

// numbering holds a session's sequence numbers and its command window (RFC 7143, 4.2.2). Its connection's mu guards it.
type numbering struct {
	statSN   uint32
	expCmdSN uint32
	maxCmdSN uint32
	window   uint32 // The size of the command window, which the volume's limits may narrow.
}

// begin takes the CmdSN of the first login request.
func (n *numbering) begin(cmdSN uint32) { n.expCmdSN, n.maxCmdSN = cmdSN, cmdSN }

// openWindow sets the window at the end of the login.
func (n *numbering) openWindow(size uint32) { n.window, n.maxCmdSN = size, n.expCmdSN+size-1 }

func (n *numbering) inWindow(cmdSN uint32) bool { return cmdSN-n.expCmdSN < n.maxCmdSN+1-n.expCmdSN }

// receive counts the request with the expected CmdSN. A task keeps its place in the window until it retires, and any
// other request gives its place back at once.
func (n *numbering) receive(isTask bool) {
	n.expCmdSN++
	if !isTask {
		n.maxCmdSN++
	}
}

// retire gives the initiator back the place of a task that has ended, and moves the window one step towards the wanted
// size. A target cannot take back a place that it has offered.
func (n *numbering) retire(wantedWindow uint32) {
	switch {
	case n.window > wantedWindow:
		n.window--
	case n.window < wantedWindow:
		n.window++
		n.maxCmdSN += 2
	default:
		n.maxCmdSN++
	}
}

// stamp fills in a header's sequence numbers. A PDU that carries a status advances StatSN.
func (n *numbering) stamp(h *header, hasStatus bool) {
	h.setStatSN(n.statSN)
	h.setExpCmdSN(n.expCmdSN)
	h.setMaxCmdSN(n.maxCmdSN)
	if hasStatus {
		n.statSN++
	}
}
