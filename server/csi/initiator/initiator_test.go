package initiator

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi/host"
)

const volumeID = "0123456789abcdef01234567"

// useSysfs sets up a fake sysfs with one Stowage session, whose disk is sdc, and one session of another driver.
func useSysfs(t *testing.T, changes map[string]string) Session {
	t.Helper()
	const session, connection = "class/iscsi_session/session7/", "class/iscsi_connection/connection7:0/"
	real := sysfs
	sysfs = t.TempDir()
	t.Cleanup(func() { sysfs = real })
	for _, files := range []map[string]string{{
		"class/iscsi_session/session1/targetname":            "iqn.2001-04.com.example:" + volumeID,
		session + "targetname":                               targetPrefix + volumeID,
		session + "state":                                    "LOGGED_IN",
		session + "password":                                 "first",
		connection + "persistent_address":                    "192.0.2.1",
		connection + "persistent_port":                       "3260",
		"block/sdc/dev":                                      "8:32",
		session + "device/target3:0:0/3:0:0:0/block/sdc/dev": "8:32",
	}, changes} {
		for name, text := range files {
			path := filepath.Join(sysfs, name)
			if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(path, []byte(text+"\n"), 0o644); err != nil {
				t.Fatal(err)
			}
		}
	}
	found, ok := Find(volumeID)
	if !ok || found.number != "7" {
		t.Fatalf("found %+v", found)
	}
	return found
}

func TestMultipathsMapIsUsedInPlaceOfTheDisk(t *testing.T) {
	session := useSysfs(t, map[string]string{
		"block/sdc/holders/dm-2": "", "block/dm-2/dm/uuid": "mpath-36001", "block/dm-2/dm/name": "mpatha",
		"block/dm-2/dev": "253:2",
	})
	if device, err := session.Device(); err != nil || device.Path() != "/dev/dm-2" {
		t.Errorf("got %+v, %v", device, err)
	}
	got, device, _ := SessionFor(host.Mount{Info: &mountinfo.Info{Major: 253, Minor: 2}})
	if got != session || device.mapName != "mpatha" {
		t.Errorf("behind the map are %+v and %+v", got, device)
	}
	if _, _, ok := SessionFor(host.Mount{Info: &mountinfo.Info{Major: 8, Minor: 0}}); ok {
		t.Error("the system disk was mistaken for a volume")
	}
}

func TestAnyOtherHolderIsNamed(t *testing.T) {
	session := useSysfs(t,
		map[string]string{"block/sdc/holders/dm-2": "", "block/dm-2/dm/uuid": "LVM-x", "block/dm-2/dm/name": "vg-root"})
	if _, err := session.Device(); api.CodeOf(err) != api.CodePrecondition ||
		!strings.Contains(err.Error(), "/dev/dm-2 vg-root") {
		t.Errorf("got %v", err)
	}
}

func TestPartitionsAreNotForeignHoldersButWhatIsOnThemIs(t *testing.T) {
	for partition, files := range map[string]map[string]string{
		"dm-3": {
			"block/sdc/holders/dm-2": "", "block/dm-2/dm/uuid": "mpath-36001", "block/dm-2/dm/name": "mpatha",
			"block/dm-2/holders/dm-3": "", "block/dm-3/dm/uuid": "part1-mpath-36001", "block/dm-3/holders/md0": "",
		},
		"sdc1": {"block/sdc/sdc1/partition": "1", "block/sdc/sdc1/holders/md0": ""},
	} {
		session := useSysfs(t, files)
		device, err := session.Device()
		if err != nil {
			t.Errorf("with the partition %s, the disk is refused: %v", partition, err)
		}
		want := partition + " is in use by /dev/md0"
		if err := session.checkHolders(device.partitions()...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOnlyASessionThatCannotReturnIsObsolete(t *testing.T) {
	for _, c := range []struct {
		state, portal, secret string
		want                  bool
	}{
		{"FAILED", "192.0.2.1:3260", "first", false},
		{"FAILED", "192.0.2.1:3260", "second", true},
		{"FAILED", "192.0.2.2:3260", "first", true},
		{"LOGGED_IN", "192.0.2.2:3260", "second", false},
	} {
		session := useSysfs(t, map[string]string{"class/iscsi_session/session7/state": c.state})
		got := session.Obsolete(Target{Portal: netip.MustParseAddrPort(c.portal), CHAP: &api.CHAP{Secret: c.secret}})
		if got != c.want {
			t.Errorf("%+v gave %v", c, got)
		}
	}
}

func TestRecordTakesOurSettingsAndNoneOfTheHostsCredentials(t *testing.T) {
	const record = `node.name = iqn.x
node.startup = automatic
node.session.auth.authmethod = CHAP
node.session.auth.password = the host's own
node.session.auth.chap_algs = SHA256
node.session.timeo.replacement_timeout = 120
`
	const common = `node.name = iqn.x
node.startup = manual
node.session.auth.chap_algs = SHA256
node.session.timeo.replacement_timeout = 86400
`
	if got, err := edit(record, nil); err != nil || got != common+"node.session.auth.authmethod = None\n" {
		t.Errorf("without CHAP: %v\n%s", err, got)
	}
	chap := api.CHAP{User: "u", Secret: "s", TargetUser: "tu", TargetSecret: "ts"}
	if got, err := edit(record, &chap); err != nil || got != common+`node.session.auth.authmethod = CHAP
node.session.auth.password = s
node.session.auth.password_in = ts
node.session.auth.username = u
node.session.auth.username_in = tu
` {
		t.Errorf("with CHAP: %v\n%s", err, got)
	}
	chap.Secret = "s\nnode.startup = automatic"
	if _, err := edit(record, &chap); err == nil {
		t.Error("a secret added a line")
	}
}

func TestInitiatorName(t *testing.T) {
	for text, want := range map[string]string{
		"## DO NOT EDIT\n#InitiatorName=iqn.old\nInitiatorName=iqn.new \r\n": "iqn.new",
		"GenerateName=yes\n": "",
		"InitiatorName=":     "",
	} {
		if got := parseName(text); got != want {
			t.Errorf("%q gave %q, not %q", text, got, want)
		}
	}
}
