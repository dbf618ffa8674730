package scsi

import "slices"

const (
	vendor   = "STOWAGE "
	product  = "Volume          "
	revision = "1   "
)

// The first byte of INQUIRY data.
const (
	directAccessDevice = 0x00
	noLogicalUnit      = 0x7f
)

const (
	protocolISCSI      = 0x5
	relativeTargetPort = 1
)

// vpdPage is a page of vital product data. Its body follows the four bytes of the header.
type vpdPage struct {
	code byte
	body func(*Unit) []byte
}

const supportedPages = 0x00

var vpdPages = []vpdPage{
	{0x80, (*Unit).serialNumber},
	{0x83, (*Unit).deviceIdentification},
	{0x86, (*Unit).extendedInquiry},
	{0xb0, (*Unit).blockLimits},
	{0xb1, (*Unit).deviceCharacteristics},
	{0xb2, (*Unit).provisioning},
}

func inquiry(n *Nexus, c *Command, _ bool) ([]byte, Result) {
	evpd, code := c.CDB[1] != 0, c.CDB[2]
	var body []byte
	switch i := slices.IndexFunc(vpdPages, func(page vpdPage) bool { return page.code == code }); {
	case !evpd && code == 0:
		return standardInquiry(c.LUN), good
	case c.LUN != 0:
		return nil, logicalUnitNotSupported
	case evpd && code == supportedPages:
		body = []byte{supportedPages}
		for _, page := range vpdPages {
			body = append(body, page.code)
		}
	case evpd && i >= 0:
		body = vpdPages[i].body(n.unit)
	default:
		return nil, invalidFieldInCDB(2)
	}
	return append(be.AppendUint16([]byte{directAccessDevice, code}, uint16(len(body))), body...), good
}

func standardInquiry(lun uint64) []byte {
	const (
		length                   = 96
		versionSPC4              = 0x06
		hiSup, responseFormat    = 0x10, 2
		cmdQue                   = 0x02
		sam5, iSCSI, spc4, sbc3  = 0x00a0, 0x0960, 0x0460, 0x04c0
		versionDescriptorsOffset = 58
	)
	data := make([]byte, length)
	copy(data, []byte{directAccessDevice, 0, versionSPC4, hiSup | responseFormat, length - 5, 0, 0, cmdQue})
	if lun != 0 {
		data[0] = noLogicalUnit
	}
	copy(data[8:], vendor+product+revision)
	for i, version := range []uint16{sam5, iSCSI, spc4, sbc3} {
		be.PutUint16(data[versionDescriptorsOffset+2*i:], version)
	}
	return data
}

func (u *Unit) serialNumber() []byte { return []byte(u.options.ID.String()) }

func (u *Unit) deviceIdentification() []byte {
	const (
		binary, ascii, utf8                  = 1, 2, 3 // CODE SET
		ofUnit, ofPort, ofTarget             = 0x00, 0x10, 0x20
		t10VendorID, naa, relativePort, name = 1, 3, 4, 8
		locallyAssigned                      = 0x30 // NAA 3, which needs no company's identifier.
		protocolValid                        = 0x80
	)
	var data []byte
	add := func(codeSet, association, kind byte, designator []byte) {
		if association != ofUnit {
			codeSet, association = codeSet|protocolISCSI<<4, association|protocolValid
		}
		data = append(append(data, codeSet, association|kind, 0, byte(len(designator))), designator...)
	}
	id := u.options.ID
	id[0] = locallyAssigned | id[0]&0x0f
	add(binary, ofUnit, naa, id[:8])
	add(ascii, ofUnit, t10VendorID, append([]byte(vendor), u.serialNumber()...))
	add(binary, ofPort, relativePort, be.AppendUint32(nil, relativeTargetPort))
	add(utf8, ofPort, name, paddedName(u.options.PortName))
	add(utf8, ofTarget, name, paddedName(u.options.TargetName))
	return data
}

// paddedName ends a name with one to four zeros, so that its length is a multiple of four.
func paddedName(name string) []byte { return append([]byte(name), make([]byte, 4-len(name)%4)...) }

// page builds the body of a VPD page. The fill function gets a buffer that includes the header, so that it can use the
// offsets that the standard gives.
func page(length int, fill func(page []byte)) []byte {
	data := make([]byte, length)
	fill(data)
	return data[4:]
}

func (*Unit) extendedInquiry() []byte {
	const ordSup, simpSup, volatileCache = 0x02, 0x01, 0x01
	return page(64, func(p []byte) { p[5], p[6] = ordSup|simpSup, volatileCache })
}

func (u *Unit) blockLimits() []byte {
	const alignmentValid = 0x80
	return page(64, func(p []byte) {
		p[5] = maxCompareAndWriteBlocks
		be.PutUint16(p[6:], physicalBlocks) // OPTIMAL TRANSFER LENGTH GRANULARITY
		be.PutUint32(p[8:], maxTransferBlocks)
		if u.thin {
			be.PutUint32(p[20:], maxUnmapBlocks)
			be.PutUint32(p[24:], maxUnmapDescriptors)
			be.PutUint32(p[28:], physicalBlocks) // OPTIMAL UNMAP GRANULARITY
			p[32] = alignmentValid
		}
		be.PutUint64(p[36:], maxWriteSameBlocks)
	})
}

// deviceCharacteristics leaves every field as "not reported", since the pool's medium is unknown.
func (*Unit) deviceCharacteristics() []byte { return page(64, func([]byte) {}) }

func (u *Unit) provisioning() []byte {
	const lbpu, lbpws, lbpws10, lbprz, thinProvisioned = 0x80, 0x40, 0x20, 0x04, 0x02
	return page(8, func(p []byte) {
		if u.thin {
			p[5], p[6] = lbpu|lbpws|lbpws10|lbprz, thinProvisioned
		}
	})
}
