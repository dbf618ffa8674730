package scsi

import (
	"math"
	"slices"
)

// mode is a bit of a mode page. All nexuses share the bits that MODE SELECT changes. They return to their defaults at a
// reset, and when the last nexus has closed.
type mode uint32

const (
	modeDSense mode = 1 << iota // Sense data has the descriptor format.
	modeSWP                     // Software write protect.
	modeWCE                     // Write cache enabled. It follows the cache mode, and is not stored in Unit.modes.
)

func (u *Unit) mode(m mode) bool { return mode(u.modes.Load())&m != 0 }

// currentModes returns the unit's modes together with WCE.
func (n *Nexus) currentModes() mode {
	modes := mode(n.unit.modes.Load())
	if n.cache.Enabled() {
		modes |= modeWCE
	}
	return modes
}

// modeBit is the position of a mode in its page.
type modeBit struct {
	mode  mode
	index int
	mask  byte
}

type modePage struct {
	defaults   []byte // With the page's code and length.
	changeable []modeBit
	readOnly   []modeBit // The administrator sets these, so their default is their current value.
}

var modePages = []modePage{
	// Read-write error recovery.
	{defaults: []byte{0x01, 10, 11: 0}},
	// Caching. An initiator can't change WCE: a restart would undo that, and the initiator would not notice.
	{defaults: []byte{0x08, 18, 19: 0}, readOnly: []modeBit{{modeWCE, 2, 0x04}}},
	// Control: a task set for each nexus (TST), unrestricted reordering (QUEUE ALGORITHM MODIFIER), TASK
	// ABORTED for what another nexus aborts (TAS), and no limit to how long the unit may be busy.
	{
		defaults:   []byte{0x0a, 10, 0x20, 0x10, 0, 0x40, 0, 0, 0xff, 0xff, 0, 0},
		changeable: []modeBit{{modeDSense, 2, 0x04}, {modeSWP, 4, 0x08}},
	},
	// Informational exceptions, which are off (DEXCPT).
	{defaults: []byte{0x1c, 10, 0x08, 11: 0}},
}

// The values of PAGE CONTROL.
const (
	currentValues = iota
	changeableValues
	defaultValues
	savedValues
)

const (
	allPages, allSubpages = 0x3f, 0xff
	maxModeListBytes      = 512
)

func (p *modePage) values(control byte, current mode) []byte {
	values := slices.Clone(p.defaults)
	if control == changeableValues {
		clear(values[2:])
	}
	for _, bit := range p.changeable {
		if control == changeableValues || control == currentValues && current&bit.mode != 0 {
			values[bit.index] |= bit.mask
		}
	}
	for _, bit := range p.readOnly {
		if control != changeableValues && current&bit.mode != 0 {
			values[bit.index] |= bit.mask
		}
	}
	return values
}

func modeSense(n *Nexus, c *Command, readOnly bool) ([]byte, Result) {
	const dbd, llbaa, wp, dpoFUA = 0x08, 0x10, 0x80, 0x10
	u := n.unit
	control, code, subpage := c.CDB[2]>>6, c.CDB[2]&allPages, c.CDB[3]
	if control == savedValues {
		return nil, savingParametersNotSupported
	}
	if subpage != 0 && subpage != allSubpages {
		return nil, invalidFieldInCDB(3)
	}
	var pages []byte
	for _, page := range modePages {
		if code == allPages || code == page.defaults[0] {
			pages = append(pages, page.values(control, n.currentModes())...)
		}
	}
	if pages == nil {
		return nil, invalidFieldInCDB(2)
	}
	specific := byte(dpoFUA)
	if readOnly || u.mode(modeSWP) {
		specific |= wp
	}
	var descriptor []byte
	if c.CDB[1]&dbd == 0 {
		descriptor = u.blockDescriptor(c.CDB[1]&llbaa != 0)
	}
	body := len(descriptor) + len(pages)
	header := []byte{byte(3 + body), 0, specific, byte(len(descriptor))}
	if len(c.operation.usage) == 10 {
		longLBA := byte(len(descriptor) / 16)
		header = []byte{0, byte(6 + body), 0, specific, longLBA, 0, 0, byte(len(descriptor))}
	}
	return slices.Concat(header, descriptor, pages), good
}

func (u *Unit) blockDescriptor(long bool) []byte {
	if long {
		return be.AppendUint64(be.AppendUint64(nil, u.blocks()), BlockBytes)
	}
	return be.AppendUint32(be.AppendUint32(nil, uint32(min(u.blocks(), math.MaxUint32))), BlockBytes)
}

func beginModeSelect(_ *Nexus, c *Command) Result {
	index, width := 4, 1
	if len(c.operation.usage) == 10 {
		index, width = 7, 2
	}
	length := int(c.field(index, width))
	if length > maxModeListBytes {
		return invalidFieldInCDB(index)
	}
	c.Length = length
	return good
}

// modeSelect changes nothing unless the entire parameter list is valid.
func modeSelect(n *Nexus, c *Command, list []byte) Result {
	if len(list) == 0 {
		return good
	}
	u := n.unit
	at, r := skipModeHeader(list, len(c.operation.usage) == 10)
	if pageFormat := c.CDB[1] != 0; r.Good() && at < len(list) && !pageFormat {
		return invalidFieldInCDB(1)
	}
	before := n.currentModes()
	modes := before
	for r.Good() && at < len(list) {
		at, r = selectPage(list, at, &modes)
	}
	if !r.Good() || modes == before {
		return r
	}
	u.medium.Lock()
	u.modes.Store(uint32(modes &^ modeWCE))
	u.medium.Unlock()
	u.eachNexus(func(other *Nexus) {
		if other != n {
			other.raise(attentionModesChanged)
		}
	})
	if modes&modeSWP != 0 { // SPC-4 requires a flush before write protection takes effect.
		return n.Flush()
	}
	return good
}

// skipModeHeader returns the offset of the first page. It accepts a block descriptor that keeps the block size.
func skipModeHeader(list []byte, long bool) (int, Result) {
	header := 4
	if long {
		header = 8
	}
	if len(list) < header {
		return 0, parameterListLengthError
	}
	descriptor := int(list[3])
	if long {
		descriptor = int(be.Uint16(list[6:]))
	}
	end := header + descriptor
	switch {
	case end > len(list):
		return 0, parameterListLengthError
	case descriptor != 0 && descriptor != 8 && descriptor != 16:
		return 0, invalidFieldInParameterList(header - 1)
	case descriptor != 0 && be.Uint32(list[end-4:]) != BlockBytes:
		return 0, invalidFieldInParameterList(end - 4)
	}
	return end, good
}

// selectPage applies the page at list[at:] to modes, and returns where the next starts.
func selectPage(list []byte, at int, modes *mode) (int, Result) {
	const parametersSavable = 0x80
	i := slices.IndexFunc(modePages, func(p modePage) bool { return p.defaults[0] == list[at]&^parametersSavable })
	if i < 0 {
		return 0, invalidFieldInParameterList(at)
	}
	page := &modePages[i]
	end := at + len(page.defaults)
	if end > len(list) {
		return 0, parameterListLengthError
	}
	for _, bit := range page.changeable {
		*modes &^= bit.mode
		if list[at+bit.index]&bit.mask != 0 {
			*modes |= bit.mode
		}
	}
	for j, want := range page.values(currentValues, *modes)[1:] {
		if list[at+1+j] != want {
			return 0, invalidFieldInParameterList(at + 1 + j)
		}
	}
	return end, good
}
