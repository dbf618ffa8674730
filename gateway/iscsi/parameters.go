package iscsi

import (
	"strconv"

	"stowage.dev/stowage/gateway/scsi"
)

// parameters holds the negotiated values of the operational keys (RFC 7143, 13).
type parameters struct {
	digests        digests
	immediateData  bool
	initialR2T     bool
	firstBurst     int
	maxBurst       int // Rounded down to whole blocks, as is maxSendSegment.
	maxSendSegment int // The initiator's MaxRecvDataSegmentLength, or ours if that is less.
}

var defaultParameters = parameters{
	immediateData: true, initialR2T: true, firstBurst: 64 << 10, maxBurst: 256 << 10,
	maxSendSegment: defaultSegmentBytes,
}

// The range of valid values for the keys that are lengths.
const minLength, maxLength = 512, 1<<24 - 1

const keyMaxRecvDataSegmentLength = "MaxRecvDataSegmentLength"

// negotiate applies one operational key, and returns the target's answer, or "" if the key needs none. Any burst length
// is accepted, because blocks are written to the disk as they arrive.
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
		return negotiateMinimum(value, 1, 65535, 1)
	case "ErrorRecoveryLevel":
		return negotiateMinimum(value, 0, 2, 0)
	case "DefaultTime2Retain":
		return negotiateMinimum(value, 0, 3600, 0)
	case "DefaultTime2Wait": // The higher value applies, and the target's is 0.
		return negotiateMinimum(value, 0, 3600, 3600)
	case "iSCSIProtocolLevel":
		return negotiateMinimum(value, 0, 31, 1)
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

// negotiateMinimum returns the lower of value and ours, or Reject if value is not between low and high.
func negotiateMinimum(value string, low, high, ours int) string {
	theirs, ok := parseNumber(value, low, high)
	if !ok {
		return valueReject
	}
	return strconv.Itoa(min(theirs, ours))
}
