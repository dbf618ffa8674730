package class

import (
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"stowage.dev/stowage/api"
)

func TestParseReadsWhatPeopleType(t *testing.T) {
	want := Parameters{
		Protocol: Lustre, Pool: "scratch", CHAP: true, FSName: "lustre", MGS: "mgs-0.example.com@tcp",
		MountPath: "/mnt/lustre",
		Stripes:   api.Stripes{Count: -1, SizeBytes: 4 << 20}, ClaimName: "data", ClaimNamespace: "ml",
	}
	got, err := Parse(map[string]string{
		"Protocol": " Lustre\r", "POOL": "Scratch", "fsname": "lustre", "mgs": "mgs-0.example.com@tcp",
		"mountpath":   "/mnt/lustre/",
		"stripeCount": "-1", "stripeSize": "4 MiB", "appliance": "",
		"csi.storage.k8s.io/pvc/name": "data", "csi.storage.k8s.io/pvc/namespace": "ml",
		"storage.kubernetes.io/csiProvisionerIdentity": "1-csi.stowage.dev",
	})
	if err != nil || got != want {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestParseRefusesAndSaysWhy(t *testing.T) {
	type given = map[string]string
	for hint, parameters := range map[string]given{
		"appliance, applyFSGroup, cache, chap, encrypt": {"protcol": "nfs"},
		"iscsi, nfs, smb or lustre":                     {"protocol": "ftp"},
		"writethrough or writeback":                     {"cache": "none"},
		"needs protocol: iscsi":                         {"protocol": "nfs", "cache": "writeback"},
		"given twice":                                   {"pool": "a", "Pool": "b"},
		"needs protocol: lustre":                        {"protocol": "nfs", "mgs": "a@tcp"},
		"needs protocol: smb":                           {"encrypt": "true"},
		`"true" or "false"`:                             {"chap": "maybe"},
		"address alone":                                 {"protocol": "lustre", "mgs": "a@tcp:/lustre"},
		"MGS's address":                                 {"protocol": "lustre", "mgs": "--help"},
		"a directory on the nodes":                      {"protocol": "lustre", "mountPath": "/mnt/.."},
		"at most 8":                                     {"fsName": "../other"},
		"or -1":                                         {"stripeCount": "-2"},
		"longer than":                                   {"pool": strings.Repeat("p", maxValueBytes+1)},
	} {
		if _, err := Parse(parameters); api.CodeOf(err) != api.CodeInvalid || !strings.Contains(err.Error(), hint) {
			t.Errorf("%.60v gave %v; want a refusal with %q", parameters, err, hint)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("mountPath", "/mnt/lustre")
	f.Add("mgs", "a@tcp,a2@o2ib:b@tcp")
	f.Fuzz(func(t *testing.T, key, value string) {
		parsed, err := Parse(map[string]string{"protocol": "lustre", key: value})
		if err != nil {
			return
		}
		if strings.ContainsAny(parsed.MGS+parsed.FSName, " /\n") || strings.HasPrefix(parsed.MGS, "-") {
			t.Errorf("%q and %q could change a mount's source", parsed.MGS, parsed.FSName)
		}
		if _, err := Parse(parsed.Attributes()); err != nil {
			t.Errorf("the attributes %v are refused: %v", parsed.Attributes(), err)
		}
	})
}

func TestStaticVolumeBringsItsProtocol(t *testing.T) {
	serving := func(protocols ...api.Protocol) api.Volume { return api.Volume{Protocols: protocols} }
	for _, c := range []struct {
		asked  Protocol
		volume api.Volume
		want   Protocol // Empty for a refusal.
	}{
		{"", serving(api.ProtocolISCSI), ISCSI},
		{"", serving(api.ProtocolNFS4, api.ProtocolSMB), NFS},
		{"", serving(api.ProtocolSMB), SMB},
		{"", serving(api.ProtocolNFS3), ""},
		{SMB, serving(api.ProtocolNFS4), ""},
		{Lustre, serving(api.ProtocolNFS4), ""},
		{Lustre, api.Volume{Lustre: &api.LustreFolder{}}, Lustre},
	} {
		got, err := (Parameters{Protocol: c.asked}).ProtocolFor(c.volume)
		if got != c.want || (err == nil) != (c.want != "") {
			t.Errorf("%q on %v gave %q, %v; want %q", c.asked, c.volume.Protocols, got, err, c.want)
		}
	}
}

func TestAccessThatWouldLoseDataIsRefused(t *testing.T) {
	for _, c := range []struct {
		protocol Protocol
		access   Access
		hint     string // Empty if it is allowed.
	}{
		{ISCSI, Access{ManyNodes: true}, "stowage-shared"},
		{ISCSI, Access{ManyNodes: true, Raw: true}, ""},
		{ISCSI, Access{ManyNodes: true, ReadOnly: true}, ""},
		{ISCSI, Access{FSType: "btrfs"}, "ext4 or xfs"},
		{NFS, Access{Raw: true}, "stowage-block"},
		{NFS, Access{Options: []string{"nconnect=4", "vers=4.1"}}, ""},
		{NFS, Access{Options: []string{"soft"}}, "can drop writes"},
		{SMB, Access{Options: []string{"nohard"}}, "can drop writes"},
		{NFS, Access{Options: []string{"nfsvers=3"}}, "locks"},
		{SMB, Access{Options: []string{"Password=hunter2"}}, "the driver sets it"},
		{ISCSI, Access{Options: []string{"bind"}}, "something other"},
	} {
		err := c.access.Check(c.protocol)
		if (err == nil) != (c.hint == "") ||
			err != nil && (!strings.Contains(err.Error(), c.hint) || strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%+v over %s gave %v; want %q", c.access, c.protocol, err, c.hint)
		}
	}
}

func TestAnOptionCannotHideBehindAComma(t *testing.T) {
	access, err := ParseAccess(&csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER},
		AccessType: &csi.VolumeCapability_Mount{
			Mount: &csi.VolumeCapability_MountVolume{MountFlags: []string{"noatime, soft"}},
		},
	})
	if err != nil || access.Check(NFS) == nil {
		t.Errorf("%+v passed, with %v", access, err)
	}
}
