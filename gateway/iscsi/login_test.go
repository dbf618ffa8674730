package iscsi

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/test/initiator"
	"stowage.dev/stowage/test/need"
)

var credentials = &access.CHAP{
	User: "node", Secret: "the-node's-secret", TargetUser: "db", TargetSecret: "the-target's-secret",
}

func requireCHAP(e *access.Export) { e.CHAP = credentials }

func (g *target) chapConfig() initiator.Config {
	config := g.config()
	config.User, config.Secret = credentials.User, credentials.Secret
	config.TargetUser, config.TargetSecret = credentials.TargetUser, credentials.TargetSecret
	return config
}

func TestCHAPTakesTheFirstKnownAlgorithmBothWays(t *testing.T) {
	t.Parallel()
	g := newTarget(t)
	g.volume.Change(requireCHAP)
	for list, want := range map[string]string{"5": "5", "6": "6", "7,5": "7", "99,8,7,6,5": "8"} {
		for _, mutual := range []bool{false, true} {
			config := g.chapConfig()
			if config.Algorithms = list; !mutual {
				config.TargetSecret = ""
			}
			if got := logIn(t, config).Algorithm; got != want {
				t.Errorf("CHAP_A=%s chose %s, want %s", list, got, want)
			}
		}
	}
}

func TestRefusedLoginGivesItsStatusAndIsReported(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		export func(*access.Export)
		config func(*initiator.Config)
		status loginStatus
		reason string
	}{
		"no grant": {
			export: func(e *access.Export) { e.Grants = nil }, status: authorizationFailure, reason: "no grant",
		},
		"another's IQN": {
			export: func(e *access.Export) { e.Grants = []access.Grant{{IQN: "iqn.other"}} },
			status: authorizationFailure, reason: "no grant",
		},
		"pool offline": {
			export: func(e *access.Export) { e.Unavailable = "the pool is away" }, status: serviceUnavailable,
			reason: "the pool is away",
		},
		"unknown target": {
			config: func(c *initiator.Config) { c.Target = targetName(store.NewID()) }, status: notFound,
			reason: "no such target",
		},
		"wrong secret": {
			config: func(c *initiator.Config) { c.Secret += "!" }, status: authenticationFailure,
			reason: "secret is wrong",
		},
		"target's secret": {
			config: func(c *initiator.Config) { c.Secret = credentials.TargetSecret }, status: authenticationFailure,
			reason: "secret is wrong",
		},
		"wrong user": {
			config: func(c *initiator.Config) { c.User = "other" }, status: authenticationFailure,
			reason: "user is wrong",
		},
		"no CHAP": {
			config: func(c *initiator.Config) { c.Secret = "" }, status: authenticationFailure, reason: "needs CHAP",
		},
		"odd algorithm": {
			config: func(c *initiator.Config) { c.Algorithms = "1,x" }, status: authenticationFailure, reason: "CHAP_A",
		},
		"needless CHAP": {
			export: func(e *access.Export) { e.CHAP = nil }, status: authenticationFailure, reason: "no CHAP secret",
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := newTarget(t)
			g.volume.Change(requireCHAP)
			config := g.chapConfig()
			if c.export != nil {
				g.volume.Change(c.export)
			} else {
				c.config(&config)
			}
			if _, err := initiator.Login(config); !errors.Is(err, initiator.LoginError(c.status)) {
				t.Fatalf("the login gave %v, want status %#04x", err, c.status)
			}
			refusals := g.store.Refusals()
			if len(refusals) != 1 {
				t.Fatalf("reported %v, want one refusal", refusals)
			}
			r := refusals[0]
			if r.Client.Name != initiator.DefaultName || !r.Client.Address.Addr().IsLoopback() ||
				r.Asked != config.Target ||
				!strings.Contains(r.Reason, c.reason) || strings.Contains(r.Reason, "'s-secret") {
				t.Errorf("reported %+v, want the client, the target and %q", r, c.reason)
			}
		})
	}
}

// loginRequest returns a login PDU with this second byte.
func loginRequest(flags byte, text string) initiator.PDU {
	return initiator.PDU{Header: [48]byte{initiator.OpLogin | initiator.Immediate, flags}, Data: []byte(text)}
}

func (g *target) hello() string {
	return "InitiatorName=iqn.x\x00TargetName=" + targetName(g.volume.ID) + "\x00"
}

// exchangeLogin returns the response to the last request, or to the first that fails.
func exchangeLogin(
	t *testing.T, conn *initiator.Conn, requests ...initiator.PDU,
) (response initiator.PDU, status loginStatus) {
	t.Helper()
	for _, request := range requests {
		must(t, conn.Send(request))
		var err error
		response, err = conn.Receive()
		must(t, err)
		if status = loginStatus(be.Uint16(response.Header[36:])); status != 0 {
			break
		}
	}
	return response, status
}

func TestMalformedLoginsAreRefused(t *testing.T) {
	t.Parallel()
	g := newTarget(t)
	g.volume.Change(requireCHAP)
	chap := loginRequest(0, g.hello()+"AuthMethod=CHAP\x00")
	newer, joining := chap, chap
	newer.Header[3], joining.Header[15] = 1, 7
	type requests = []initiator.PDU
	for name, c := range map[string]struct {
		requests requests
		want     loginStatus
	}{
		"skips security":    {requests{loginRequest(0x87, g.hello())}, authenticationFailure},
		"leaves it unasked": {requests{loginRequest(0x83, g.hello())}, authenticationFailure},
		"leaves it halfway": {
			requests{chap, loginRequest(0x83, "CHAP_A=5\x00"), loginRequest(0x83, "")}, authenticationFailure,
		},
		"changes stage itself": {requests{chap, loginRequest(0x87, "")}, initiatorError},
		"answers too early": {
			requests{chap, loginRequest(0x81, "CHAP_N=node\x00CHAP_R=0x00\x00")}, authenticationFailure,
		},
		"renegotiates":      {requests{chap, loginRequest(0, "AuthMethod=CHAP\x00")}, initiatorError},
		"sends a command":   {requests{chap, {Header: [48]byte{initiator.OpCommand}}}, invalidDuringLogin},
		"reserved stage":    {requests{loginRequest(0x82, g.hello())}, initiatorError},
		"starts at the end": {requests{loginRequest(0x0c, g.hello())}, initiatorError},
		"newer version":     {requests{newer}, unsupportedVersion},
		"joins a session":   {requests{joining}, sessionDoesNotExist},
		"no initiator":      {requests{loginRequest(0, "SessionType=Discovery\x00")}, missingParameter},
		"newline in its name": {
			requests{loginRequest(0, "InitiatorName=a\nb\x00SessionType=Discovery\x00")}, missingParameter,
		},
		"no target":        {requests{loginRequest(0, "InitiatorName=iqn.x\x00")}, missingParameter},
		"odd session type": {requests{loginRequest(0, g.hello()+"SessionType=Boot\x00")}, sessionTypeNotSupported},
		"key twice":        {requests{loginRequest(0, g.hello()+g.hello())}, initiatorError},
		"no value":         {requests{loginRequest(0, g.hello()+"AuthMethod\x00")}, initiatorError},
		"no last zero":     {requests{loginRequest(0, "InitiatorName=iqn.x")}, initiatorError},
		"endless text": {
			slices.Repeat(requests{loginRequest(0x40, strings.Repeat("x", 8192))}, 9), outOfResources,
		},
		"endless requests": {slices.Repeat(requests{loginRequest(0x40, "")}, maxLoginRequests+1), initiatorError},
	} {
		conn := g.dial()
		if _, got := exchangeLogin(t, conn, c.requests...); got != c.want {
			t.Fatalf("%s: status %#04x, want %#04x", name, got, c.want)
		}
		wantClosed(t, conn)
	}
}

func TestALoginThatHasBegunCannotUseASecretThatHasBeenReplaced(t *testing.T) {
	t.Parallel()
	for secret, want := range map[string]loginStatus{credentials.Secret: 0, "another-secret": authenticationFailure} {
		g := newTarget(t)
		g.volume.Change(requireCHAP)
		conn := g.dial()
		response, _ := exchangeLogin(t, conn, loginRequest(0, g.hello()+"AuthMethod=CHAP\x00"),
			loginRequest(0, "CHAP_A=5\x00"))
		asked := initiator.ParseKeys(response.Data)
		identifier, _ := parseNumber(asked["CHAP_I"], 0, 255)
		challenge, _ := parseBinary(asked["CHAP_C"])
		proof := (&authentication{hash: chapHashes[5]}).response(byte(identifier), credentials.Secret, challenge)

		replaced := *credentials
		replaced.Secret = secret
		g.volume.Change(func(e *access.Export) { e.CHAP = &replaced })
		request := loginRequest(0x83, fmt.Sprintf("CHAP_N=node\x00CHAP_R=%#x\x00", proof))
		if _, got := exchangeLogin(t, conn, request); got != want {
			t.Errorf("with the secret now %q: status %#04x, want %#04x", secret, got, want)
		}
	}
}

func TestCHAPRefusesItsOwnChallenge(t *testing.T) {
	t.Parallel()
	a := authentication{credentials: credentials, agreed: true}
	var reply answer
	must(t, a.step(keys{{"CHAP_A", "5"}}, &reply))
	err := a.step(keys{
		{"CHAP_N", credentials.User},
		{"CHAP_R", fmt.Sprintf("%#x", a.response(a.identifier, credentials.Secret, a.challenge))},
		{"CHAP_I", "1"}, {"CHAP_C", fmt.Sprintf("%#x", a.challenge)},
	}, &reply)
	if err == nil || !strings.Contains(err.Error(), "our own") || a.passed() {
		t.Errorf("a reflected challenge gave %v", err)
	}
}

func TestBinaryValuesHaveTwoForms(t *testing.T) {
	t.Parallel()
	for value, want := range map[string]string{"0x0102": "\x01\x02", "0X102": "\x01\x02", "0bAQI=": "\x01\x02",
		"0x": "", "0xzz": "", "0102": ""} {
		if got, ok := parseBinary(value); string(got) != want || ok != (want != "") {
			t.Errorf("%s gave % x, %v", value, got, ok)
		}
	}
}

func TestNegotiationOverContinuedPDUs(t *testing.T) {
	t.Parallel()
	g := newTarget(t)
	offer := strings.ToUpper(g.hello()[len("InitiatorName=iqn.x\x00TargetName="):]) // Names ignore case.
	offer = "InitiatorName=iqn.x\x00TargetName=" + offer + string(initiator.Keys{
		"HeaderDigest": "MD5,CRC32C,None", "DataDigest": "MD5", "FirstBurstLength": "0x100000",
		"MaxBurstLength": "66000", "MaxConnections": "8", "ErrorRecoveryLevel": "2", "MaxOutstandingR2T": "0",
		"DataPDUInOrder": "No",
		"InitialR2T":     "Maybe", "DefaultTime2Wait": "2", "DefaultTime2Retain": "20",
		"MaxRecvDataSegmentLength": "4096",
		"X-com.example.key":        "1",
	}.Encode())
	response, status := exchangeLogin(t, g.dial(), loginRequest(0x44, offer[:30]), loginRequest(0x87, offer[30:]))
	want := initiator.Keys{
		"HeaderDigest": "CRC32C", "DataDigest": "Reject", "FirstBurstLength": "65536", "MaxBurstLength": "65536",
		"MaxConnections": "1", "ErrorRecoveryLevel": "0", "MaxOutstandingR2T": "Reject", "DataPDUInOrder": "Yes",
		"InitialR2T": "Reject", "DefaultTime2Wait": "2", "DefaultTime2Retain": "0",
		"MaxRecvDataSegmentLength": "262144",
		"X-com.example.key":        "NotUnderstood", "TargetPortalGroupTag": "1", "TargetAlias": "db",
	}
	if diff := cmp.Diff(want, initiator.ParseKeys(response.Data)); status != 0 || diff != "" {
		t.Errorf("status %#04x, and the answers differ:\n%s", status, diff)
	}
}

func discover(t *testing.T, config initiator.Config) []string {
	t.Helper()
	items, err := logIn(t, config).Text(initiator.Keys{"SendTargets": "All"})
	must(t, err)
	return items
}

func TestDiscoveryListsOnlyWhatTheInitiatorMayUse(t *testing.T) {
	t.Parallel()
	g := newTarget(t)
	granted := map[string]store.ID{"db": g.volume.ID}
	for i := range 20 { // Their names need several PDUs of 512 bytes.
		name := fmt.Sprintf("v%02d", i)
		granted[name] = g.store.AddDisk(name).ID
	}
	hidden := g.store.AddDisk("hidden", func(e *access.Export) { e.Grants = []access.Grant{{IQN: "iqn.other"}} })
	g.store.AddTree("files")
	var want []string
	for _, name := range slices.Sorted(maps.Keys(granted)) {
		want = append(want, "TargetName="+targetName(granted[name]), "TargetAddress="+g.address+",1")
	}
	config := initiator.Config{Address: g.address, Keys: initiator.Keys{"MaxRecvDataSegmentLength": "512"}}
	if diff := cmp.Diff(want, discover(t, config)); diff != "" {
		t.Error(diff)
	}
	items, err := logIn(t, config).Text(initiator.Keys{"SendTargets": targetName(hidden.ID)})
	if err != nil || len(items) > 0 {
		t.Errorf("asking for a hidden target by name gave %q, %v", items, err)
	}
}

func TestDiscoveryNamesTheAdvertisedAddress(t *testing.T) {
	t.Parallel()
	for advertise, want := range map[string]string{"nas.test": "nas.test:PORT", "fd00::1": "[fd00::1]:PORT",
		"nas.test:13260": "nas.test:13260"} {
		g := newTarget(t, func(s *Server) { s.options.Advertise = advertise })
		_, port, _ := net.SplitHostPort(g.address)
		want = "TargetAddress=" + strings.Replace(want, "PORT", port, 1) + ",1"
		if got := discover(t, initiator.Config{Address: g.address})[1]; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestSecondPortalOnIPv6LeadsToTheSameDisk(t *testing.T) {
	t.Parallel()
	probe, err := net.Listen("tcp", "[::1]:0")
	need.That(t, err == nil, "IPv6 on loopback")
	probe.Close()
	g := newTarget(t)
	config := g.config()
	config.Address = g.listen("[::1]:0")
	want := "TargetAddress=" + config.Address + ",1"
	if got := discover(t, initiator.Config{Address: config.Address})[1]; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	run(t, g.login(), initiator.Write(3, pattern(1, block)))
	wantBytes(t, "the other path", run(t, logIn(t, config), initiator.Read(3, 1)), pattern(1, block))
}

func TestDiscoverySessionCannotReachADisk(t *testing.T) {
	t.Parallel()
	s := logIn(t, initiator.Config{Address: newTarget(t).address})
	must(t, s.Send(s.CommandPDU(initiator.Read(0, 1))))
	next(t, s, initiator.OpReject)
	wantClosed(t, s.Conn)
}
