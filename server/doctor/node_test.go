package doctor

import (
	"context"
	"errors"
	"testing"
	"testing/fstest"

	"stowage.dev/stowage/api"
)

type nodeSetup struct {
	Node
	files    fstest.MapFS
	info     api.Info
	stopPort func()
}

func (s *nodeSetup) write(name, text string) { s.files[name] = &fstest.MapFile{Data: []byte(text)} }

func without(name string) func(*nodeSetup) { return func(s *nodeSetup) { delete(s.files, name) } }

func with(name, text string) func(*nodeSetup) { return func(s *nodeSetup) { s.write(name, text) } }

func TestEachCheckOfANodePassesAndFails(t *testing.T) {
	const modules, selinux = "lib/modules/6.1.0/", "sys/fs/selinux/"
	sound := func() *nodeSetup {
		s := &nodeSetup{files: fstest.MapFS{}}
		for name, text := range map[string]string{
			"usr/sbin/iscsiadm": "", "sbin/mount.nfs": "", "opt/bin/mount.cifs": "", "sbin/mount.lustre": "",
			"proc/net/unix":                 "0000: 00000002 00000000 00010000 0001 01 1234 " + iscsidSocket + "\n",
			"etc/iscsi/initiatorname.iscsi": "## Do not edit.\r\nInitiatorName=iqn.2026-01.test:one\r\n",
			"proc/sys/kernel/osrelease":     "6.1.0\n", "sys/module/cifs/refcnt": "", "sys/module/lustre/refcnt": "",
			modules + "modules.dep":     "kernel/drivers/scsi/iscsi_tcp.ko.xz:\n",
			modules + "modules.builtin": "kernel/fs/nfs/nfsv4.ko\n",
			selinux + "enforce":         "1", selinux + "booleans/virt_use_nfs": "1 1",
			selinux + "booleans/virt_use_samba": "1 1",
			"proc/7/comm":                       "multipathd\n",
			"etc/multipath.conf":                "defaults {\n\tfind_multipaths yes\n}\n",
		} {
			s.write(name, text)
		}
		s.info = api.Info{Version: "1", Host: "127.0.0.1"}
		s.info.ISCSIPort, s.stopPort = listen(t)
		s.info.NFSPort, _ = listen(t)
		s.info.SMBPort, _ = listen(t)
		s.Node = Node{
			Own: s.files, Host: s.files, Path: "/opt/bin",
			Appliance: func(context.Context) (api.Info, error) { return s.info, nil },
		}
		return s
	}
	const ok, warning, failure = api.VerdictOK, api.VerdictWarning, api.VerdictFailure
	tryFlaws(t, sound, func(s *nodeSetup) api.Checkup { return s.Check(t.Context()) }, []flaw[*nodeSetup]{
		{"program iscsiadm", failure, without("usr/sbin/iscsiadm")},
		{"program mount.nfs", failure, without("sbin/mount.nfs")},
		{"program mount.cifs", failure, without("opt/bin/mount.cifs")},
		{"program mount.cifs", warning, func(s *nodeSetup) { s.Path, s.info.SMBPort = "", 0 }},
		{"iscsid", failure, without("proc/net/unix")},
		{"initiator-name", failure, without("etc/iscsi/initiatorname.iscsi")},
		{"initiator-name", failure, with("etc/iscsi/initiatorname.iscsi", "#InitiatorName=iqn.x\nGenerateName=yes\n")},
		{"kernel-module iscsi_tcp", failure, without(modules + "modules.dep")},
		{"kernel-module nfsv4", failure, without(modules + "modules.builtin")},
		{"kernel-module cifs", failure, without("sys/module/cifs/refcnt")},
		{"multipathd", warning,
			with("etc/multipath.conf", "defaults {\n# find_multipaths yes\n find_multipaths no\n}\n")},
		{"multipathd", ok, with("etc/multipath.conf", "blacklist {\n device {\n  vendor \"STOWAGE\"\n }\n}\n")},
		{"multipathd", ok, func(s *nodeSetup) { s.write("proc/7/comm", "bash\n"); s.write("etc/multipath.conf", "") }},
		{"selinux virt_use_nfs", warning, with(selinux+"booleans/virt_use_nfs", "0 1")},
		{"selinux virt_use_nfs", warning, without(selinux + "booleans/virt_use_nfs")},
		{"selinux virt_use_samba", warning, with(selinux+"booleans/virt_use_samba", "0 0")},
		{"selinux virt_use_samba", ok, func(s *nodeSetup) {
			s.write(selinux+"booleans/virt_use_samba", "0 0")
			s.info.SMBPort = 0
		}},
		{"selinux", ok, func(s *nodeSetup) {
			s.write(selinux+"booleans/virt_use_samba", "0 0")
			s.write(selinux+"enforce", "0")
		}},
		{"lustre-client", failure, without("sbin/mount.lustre")},
		{"lustre-client", failure, without("sys/module/lustre/refcnt")},
		{"appliance", warning, func(s *nodeSetup) { s.Appliance = nil }},
		{"appliance", failure, func(s *nodeSetup) {
			s.Appliance = func(context.Context) (api.Info, error) { return api.Info{}, errors.New("no answer") }
		}},
		{"port iscsi", failure, func(s *nodeSetup) { s.stopPort() }},
	})
}
