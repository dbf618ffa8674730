package doctor

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"stowage.dev/stowage/api"
)

// iscsidSocket is the socket on which iscsid, or the systemd unit that starts it, listens.
const iscsidSocket = "@ISCSIADM_ABSTRACT_NAMESPACE"

var (
	initiatorName = regexp.MustCompile(`(?m)^\s*InitiatorName=((?:iqn|eui|naa)\.\S+)`)
	// Either setting keeps multipathd from taking a disk that has one path.
	multipathIgnoresDisks = regexp.MustCompile(
		`(?mi)^[^#!\n]*(find_multipaths\s+"?(yes|on|strict|smart|1)\b|vendor\s+"?\^?stowage)`)
)

// Node is a machine that mounts volumes.
type Node struct {
	// Own is this process's root directory, and Host is the machine's. They differ in a pod, whose image contains the
	// mount helpers.
	Own, Host fs.FS
	Path      string // The directories to search for programs, besides the standard ones.

	// Appliance queries the appliance. It is nil if the user named none.
	Appliance func(context.Context) (api.Info, error)
}

// ThisNode returns the machine that this process runs on. In the node plugin's pod, that is the host.
func ThisNode() Node {
	node := Node{Own: os.DirFS("/"), Host: os.DirFS("/"), Path: os.Getenv("PATH")}
	if os.Getenv("KUBERNETES_SERVICE_HOST") != "" {
		node.Host = os.DirFS("/proc/1/root")
	}
	return node
}

// Check runs every check of a node.
func (n Node) Check(ctx context.Context) api.Checkup {
	info, reach := n.checkAppliance(ctx)
	// A missing requirement is only a warning if the appliance does not serve the protocol. SMB is off by default.
	known := info.Version != ""
	iscsi, nfs, smb := !known || info.ISCSIPort != 0, !known || info.NFSPort != 0, info.SMBPort != 0
	findings := []api.Finding{
		neededIf(iscsi, n.checkProgram(n.Host, "iscsiadm", n.install("open-iscsi", "iscsi-initiator-utils"))),
		neededIf(iscsi, n.checkISCSID()),
		neededIf(iscsi, n.checkInitiatorName()),
		neededIf(iscsi, n.checkModule("iscsi_tcp")),
		n.checkMultipath(),
		neededIf(nfs, n.checkProgram(n.Own, "mount.nfs", n.install("nfs-common", "nfs-utils"))),
		neededIf(nfs, n.checkModule("nfsv4")),
		neededIf(smb, n.checkProgram(n.Own, "mount.cifs", n.install("cifs-utils", "cifs-utils"))),
		neededIf(smb, n.checkModule("cifs")),
		n.checkLustre(),
	}
	return api.Checkup{Findings: slices.Concat(findings, n.checkSELinux(nfs, smb), reach)}
}

func neededIf(needed bool, finding api.Finding) api.Finding {
	if !needed && finding.Verdict == api.VerdictFailure {
		finding.Verdict = api.VerdictWarning
	}
	return finding
}

func (n Node) checkAppliance(ctx context.Context) (api.Info, []api.Finding) {
	const name = "STOWAGE_TOKEN=TOKEN stowage doctor --node --server https://APPLIANCE:8460 --ca ca.crt"
	c := check{name: "appliance"}
	if n.Appliance == nil {
		return api.Info{}, []api.Finding{c.warn(name, "no appliance was given, so its ports were not checked")}
	}
	info, err := n.Appliance(ctx)
	if err != nil {
		return api.Info{}, []api.Finding{c.fail("on the appliance, stowage doctor; then here, "+name, "%v", err)}
	}
	ports := []Port{{"iscsi", info.Host, info.ISCSIPort}, {"nfs", info.Host, info.NFSPort},
		{"smb", info.Host, info.SMBPort}}
	return info, append([]api.Finding{c.pass("it answers, and sees this node as %s", info.ClientAddress)},
		checkPorts(ctx, ports, func(port Port) string {
			return fmt.Sprintf("on the appliance, stowage doctor; and ufw allow %d/tcp, "+
				"or firewall-cmd --permanent --add-port %[1]d/tcp && firewall-cmd --reload", port.Number)
		})...)
}

func (n Node) install(debian, rhel string) string {
	if n.find(n.Host, "dnf") != "" {
		return "dnf install " + rhel
	}
	return "apt-get install " + debian
}

// find returns the path of a program under root, or "". It follows no symlink, because an absolute one would resolve
// in the pod's root instead of the host's.
func (n Node) find(root fs.FS, program string) string {
	for _, dir := range append(filepath.SplitList(n.Path), "/usr/local/sbin", "/usr/sbin", "/usr/bin", "/sbin",
		"/bin") {
		name := path.Join(dir, program)
		if info, err := fs.Lstat(root, strings.TrimPrefix(name, "/")); err == nil && !info.IsDir() && path.IsAbs(name) {
			return name
		}
	}
	return ""
}

// read returns a file's content, or nil if the file cannot be read.
func read(root fs.FS, name string) []byte {
	data, _ := fs.ReadFile(root, name)
	return data
}

func (n Node) checkProgram(root fs.FS, program, remedy string) api.Finding {
	c := check{"program", program}
	if found := n.find(root, program); found != "" {
		return c.pass("it is %s", found)
	}
	return c.fail(remedy, "it is not installed")
}

func (n Node) checkISCSID() api.Finding {
	c := check{name: "iscsid"}
	if bytes.Contains(read(n.Own, "proc/net/unix"), []byte(iscsidSocket)) {
		return c.pass("it is listening")
	}
	return c.fail("systemctl enable --now iscsid", "it is not running")
}

func (n Node) checkInitiatorName() api.Finding {
	const file = "etc/iscsi/initiatorname.iscsi"
	c := check{name: "initiator-name"}
	text, err := fs.ReadFile(n.Host, file)
	if os.IsPermission(err) {
		return c.warn("sudo stowage doctor --node", "only root can read /%s", file)
	}
	if match := initiatorName.FindSubmatch(text); match != nil {
		return c.pass("it is %s", match[1])
	}
	return c.fail(`echo "InitiatorName=$(iscsi-iname)" > /`+file+" && systemctl restart iscsid",
		"/%s contains no initiator name", file)
}

func (n Node) hasModule(name string) bool {
	if _, err := fs.Stat(n.Own, "sys/module/"+name); err == nil {
		return true
	}
	dir := path.Join("lib/modules", string(bytes.TrimSpace(read(n.Own, "proc/sys/kernel/osrelease"))))
	return slices.ContainsFunc([]string{"modules.dep", "modules.builtin"}, func(list string) bool {
		return bytes.Contains(read(n.Host, path.Join(dir, list)), []byte("/"+name+".ko"))
	})
}

func (n Node) checkModule(name string) api.Finding {
	c := check{"kernel-module", name}
	if n.hasModule(name) {
		return c.pass("the kernel has it")
	}
	debian := "--reinstall linux-image-$(uname -r)"
	if bytes.Contains(read(n.Host, "usr/lib/os-release"), []byte("ubuntu")) {
		debian = "linux-modules-extra-$(uname -r)"
	}
	return c.fail(n.install(debian, "kernel-modules-$(uname -r)")+" && modprobe "+name, "the running kernel lacks it")
}

func (n Node) checkMultipath() api.Finding {
	const remedy = `mkdir -p /etc/multipath/conf.d && ` +
		`printf 'blacklist {\n device {\n  vendor "STOWAGE"\n  product ".*"\n }\n}\n' ` +
		`> /etc/multipath/conf.d/stowage.conf && multipathd reconfigure`
	c := check{name: "multipathd"}
	// Glob fails only for a malformed pattern.
	processes, _ := fs.Glob(n.Own, "proc/[0-9]*/comm")
	if !slices.ContainsFunc(processes, func(name string) bool { return string(read(n.Own, name)) == "multipathd\n" }) {
		return c.pass("it is not running")
	}
	files, _ := fs.Glob(n.Host, "etc/multipath/conf.d/*.conf")
	for _, file := range append(files, "etc/multipath.conf") {
		if multipathIgnoresDisks.Match(read(n.Host, file)) {
			return c.pass("/%s keeps it away from Stowage's disks", file)
		}
	}
	return c.warn(remedy,
		"it may claim a volume's disk; the CSI driver handles that, but a manual mount must then use /dev/mapper")
}

// checkSELinux checks the booleans without which an enforcing SELinux keeps containers out of NFS and SMB mounts.
func (n Node) checkSELinux(nfs, smb bool) []api.Finding {
	if !bytes.HasPrefix(read(n.Host, "sys/fs/selinux/enforce"), []byte("1")) {
		return []api.Finding{check{name: "selinux"}.pass("SELinux is not enforcing")}
	}
	return []api.Finding{n.checkBoolean("virt_use_nfs", "NFS", nfs), n.checkBoolean("virt_use_samba", "SMB", smb)}
}

func (n Node) checkBoolean(name, protocol string, served bool) api.Finding {
	c := check{"selinux", name}
	// The file holds the current value, and then the pending one.
	switch value := read(n.Host, "sys/fs/selinux/booleans/"+name); {
	case bytes.HasPrefix(value, []byte("1")):
		return c.pass("the boolean is on, so pods may use %s volumes", protocol)
	case !served:
		return c.pass("only %s volumes need the boolean", protocol)
	case len(value) == 0:
		return c.warn("after starting a pod, look for denials with: ausearch -m avc -ts recent",
			"the policy has no such boolean, so it is unknown whether pods may use %s volumes", protocol)
	}
	return c.warn("setsebool -P "+name+" on", "the boolean is off, so SELinux denies pods access to %s volumes",
		protocol)
}

func (n Node) checkLustre() api.Finding {
	c := check{name: "lustre-client"}
	helper, module := n.find(n.Host, "mount.lustre") != "", n.hasModule("lustre")
	switch {
	case helper && module:
		return c.pass("it is installed")
	case helper:
		return c.fail(n.install("lustre-client-modules-$(uname -r)", "lustre-client-dkms")+" && modprobe lustre",
			"mount.lustre is installed, but the running kernel has no module for it")
	case module:
		return c.fail(n.install("lustre-client-utils", "lustre-client"),
			"the kernel has the module, but mount.lustre is not installed")
	}
	return c.pass("it is not installed; only a class with `protocol: lustre` needs it")
}
