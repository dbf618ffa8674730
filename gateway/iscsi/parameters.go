package iscsi

import (
	"strconv"

	"stowage.dev/stowage/gateway/scsi"
)

// parameters is the outcome of the operational keys (RFC 7143, 13).
type parameters struct {
	digests        digests
	immediateData  bool
	initialR2T     bool
	firstBurst     int
	maxBurst       int // Rounded down to whole blocks, like the next.
	maxSendSegment int // The initiator's MaxRecvDataSegmentLength, or ours if that is less.
}

var defaultParameters = parameters{
	immediateData: true, initialR2T: true, firstBurst: 64 << 10, maxBurst: 256 << 10, maxSendSegment: defaultSegmentBytes,
}

// The range of every length.
const minLength, maxLength = 512, 1<<24 - 1

const keyMaxRecvDataSegmentLength = "MaxRecvDataSegmentLength"

// negotiate takes one operational key, and returns our answer, or "" if it needs none. Since blocks go to
// the disk as they arrive, the initiator may have bursts as long as it likes.
func (p *parameters) negotiate(key, value string) string {
	switch key {
	case "HeaderDigest":
		return negotiateDigest(value, &p.digests.header)
	case "DataDigest":
		return negotiateDigest(value, &p.digests.data)
	case "ImmediateData":
		return negotiateBoolean(value, &p.immediateData)
	case "InitialR2T":
		return negotiateBoolean(value, &p.initialR2T)
	case "DataPDUInOrder", "DataSequenceInOrder":
		return "Yes"
	case "IFMarker", "OFMarker", "RDMAExtensions":
		return "No"
	case "IFMarkInt", "OFMarkInt":
		return valueReject
	case "TaskReporting":
		return choose(value, "RFC3720")
	case "MaxConnections", "MaxOutstandingR2T":
		return lesser(value, 1, 65535, 1)
	case "ErrorRecoveryLevel":
		return lesser(value, 0, 2, 0)
	case "DefaultTime2Retain":
		return lesser(value, 0, 3600, 0)
	case "DefaultTime2Wait": // The greater wins, and ours is 0.
		return lesser(value, 0, 3600, 3600)
	case "iSCSIProtocolLevel":
		return lesser(value, 0, 31, 1)
	case "MaxBurstLength", "FirstBurstLength", keyMaxRecvDataSegmentLength:
		return p.negotiateLength(key, value)
	}
	return valueNotUnderstood
}

func (p *parameters) negotiateLength(key, value string) string {
	length, ok := parseNumber(value, minLength, maxLength)
	wholeBlocks := length - length%scsi.BlockBytes
	switch {
	case !ok:
		return valueReject
	case key == keyMaxRecvDataSegmentLength:
		p.maxSendSegment = min(wholeBlocks, maxSegmentBytes)
		return ""
	case key == "MaxBurstLength":
		p.maxBurst, p.firstBurst = wholeBlocks, min(p.firstBurst, wholeBlocks)
		return strconv.Itoa(p.maxBurst)
	}
	p.firstBurst = min(length, p.maxBurst)
	return strconv.Itoa(p.firstBurst)
}

func negotiateDigest(list string, on *bool) string {
	chosen := choose(list, "CRC32C", valueNone)
	*on = chosen == "CRC32C"
	return chosen
}

func negotiateBoolean(value string, flag *bool) string {
	if value != "Yes" && value != "No" {
		return valueReject
	}
	*flag = value == "Yes"
	return value
}

// lesser answers a number from low to high with the lesser of it and ours.
func lesser(value string, low, high, ours int) string {
	theirs, ok := parseNumber(value, low, high)
	if !ok {
		return valueReject
	}
	return strconv.Itoa(min(theirs, ours))
}
