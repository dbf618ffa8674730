package initiator

import (
	"cmp"
	"crypto/md5"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha3"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
)

// DefaultName is the initiator's name if a Config has none.
const DefaultName = "iqn.2026-01.test.lab:initiator"

// Keys is the text of a login or text PDU.
type Keys map[string]string

// Encode returns the keys as a data segment.
func (k Keys) Encode() (text []byte) {
	for _, key := range slices.Sorted(maps.Keys(k)) {
		text = fmt.Appendf(text, "%s=%s\x00", key, k[key])
	}
	return text
}

// ParseKeys reads what Encode writes.
func ParseKeys(text []byte) Keys {
	keys := Keys{}
	for item := range strings.SplitSeq(string(text), "\x00") {
		if key, value, found := strings.Cut(item, "="); found {
			keys[key] = value
		}
	}
	return keys
}

// Config says where to log in, and how.
type Config struct {
	Address string // HOST:PORT.
	Target  string // Empty for a discovery session.
	Name    string
	ISID    uint32 // A session replaces one with the same name and ISID. Zero picks an unused ISID.
	Keys    Keys   // Operational keys, in addition to the defaults or in their place.

	User, Secret             string // For CHAP.
	TargetUser, TargetSecret string // For mutual CHAP.
	Algorithms               string // CHAP_A. The default is 7, SHA-256.
}

// LoginError is a login's Status-Class and Status-Detail.
type LoginError uint16

func (e LoginError) Error() string { return fmt.Sprintf("login refused with status %#04x", uint16(e)) }

var lastISID atomic.Uint32

// Login opens a session, and clears the unit attention that every new session gets.
func Login(config Config) (*Session, error) {
	conn, err := Dial(config.Address)
	if err != nil {
		return nil, err
	}
	s := &Session{Conn: conn, cmdSN: 1<<32 - 16} // So that sequence numbers wrap in every test.
	be.PutUint32(s.isid[2:], cmp.Or(config.ISID, 1<<31+lastISID.Add(1)))
	if err = s.login(config); err == nil && config.Target != "" {
		_, err = s.Do(Command{CDB: make([]byte, 6)})
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return s, nil
}

// The flags of a login request.
const (
	staySecurity  = 0x00
	leaveSecurity = 0x81
	finishLogin   = 0x87
)

func (s *Session) login(config Config) error {
	hello := Keys{"InitiatorName": cmp.Or(config.Name, DefaultName), "SessionType": "Discovery", "AuthMethod": "None"}
	if config.Target != "" {
		hello["SessionType"], hello["TargetName"] = "Normal", config.Target
	}
	var err error
	if config.Secret == "" {
		_, err = s.loginStep(leaveSecurity, hello)
	} else {
		hello["AuthMethod"] = "CHAP"
		err = s.chap(config, hello)
	}
	if err != nil {
		return err
	}
	proposed := Keys{
		"HeaderDigest": "None", "DataDigest": "None", "ImmediateData": "Yes", "InitialR2T": "No",
		"FirstBurstLength": "262144", "MaxBurstLength": "262144", "MaxRecvDataSegmentLength": "262144",
	}
	maps.Copy(proposed, config.Keys)
	if s.Agreed, err = s.loginStep(finishLogin, proposed); err != nil {
		return err
	}
	s.HeaderDigest, s.DataDigest = s.Agreed["HeaderDigest"] == "CRC32C", s.Agreed["DataDigest"] == "CRC32C"
	s.SegmentBytes, _ = strconv.Atoi(cmp.Or(s.Agreed["MaxRecvDataSegmentLength"], "8192"))
	s.firstBurst, _ = strconv.Atoi(s.Agreed["FirstBurstLength"])
	s.maxReceive, _ = strconv.Atoi(proposed["MaxRecvDataSegmentLength"])
	return nil
}

func (s *Session) loginStep(flags byte, keys Keys) (Keys, error) {
	request := s.Request(OpLogin|Immediate, flags, keys.Encode())
	copy(request.Header[8:], s.isid[:])
	response, err := s.Exchange(request, OpLoginResponse)
	if err != nil {
		return nil, err
	}
	if status := be.Uint16(response.Header[36:]); status != 0 {
		return nil, LoginError(status)
	}
	if response.Header[1] != flags {
		return nil, fmt.Errorf("the target answered the login flags %#02x with %#02x", flags, response.Header[1])
	}
	return ParseKeys(response.Data), nil
}

var chapHashes = map[string]func() hash.Hash{
	"5": md5.New, "6": sha1.New, "7": sha256.New, "8": func() hash.Hash { return sha3.New256() },
}

func chapResponse(algorithm, identifier, secret, challenge string) string {
	number, _ := strconv.Atoi(identifier)
	raw, _ := hex.DecodeString(strings.TrimPrefix(challenge, "0x"))
	h := chapHashes[algorithm]()
	h.Write(slices.Concat([]byte{byte(number)}, []byte(secret), raw))
	return "0x" + hex.EncodeToString(h.Sum(nil))
}

func (s *Session) chap(config Config, hello Keys) error {
	if _, err := s.loginStep(staySecurity, hello); err != nil {
		return err
	}
	asked, err := s.loginStep(staySecurity, Keys{"CHAP_A": cmp.Or(config.Algorithms, "7")})
	if err != nil {
		return err
	}
	s.Algorithm = asked["CHAP_A"]
	response := chapResponse(s.Algorithm, asked["CHAP_I"], config.Secret, asked["CHAP_C"])
	proof := Keys{"CHAP_N": config.User, "CHAP_R": response}
	if config.TargetSecret == "" {
		_, err = s.loginStep(leaveSecurity, proof)
		return err
	}
	proof["CHAP_I"], proof["CHAP_C"] = "42", "0x"+hex.EncodeToString([]byte(rand.Text()))
	got, err := s.loginStep(leaveSecurity, proof)
	want := chapResponse(s.Algorithm, proof["CHAP_I"], config.TargetSecret, proof["CHAP_C"])
	if err == nil && (got["CHAP_N"] != config.TargetUser || got["CHAP_R"] != want) {
		return errors.New("the target did not prove its secret")
	}
	return err
}
