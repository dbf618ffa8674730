package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/api/client"
	"stowage.dev/stowage/server/csi/class"
	"stowage.dev/stowage/server/csi/fleet"
	"stowage.dev/stowage/server/csi/host"
	"stowage.dev/stowage/test/need"
)

func TestShareMounts(t *testing.T) {
	volume := api.Volume{
		NFS: &api.NFS{Path: "/web", Port: 2049},
		SMB: &api.SMB{Share: "web", Port: 445, User: "web-user", Password: "hunter2", Encrypt: true},
	}
	for want, c := range map[string]struct {
		protocol class.Protocol
		server   string
		nat      bool
		access   class.Access
	}{
		"192.0.2.1:/web hard,retry=0,port=2049,vers=4.2":            {class.NFS, "192.0.2.1", false, class.Access{}},
		"192.0.2.1:/web hard,retry=0,port=2049,vers=4.2,noresvport": {class.NFS, "192.0.2.1", true, class.Access{}},
		"[2001:db8::1]:/web hard,retry=0,port=2049,nfsvers=4.1,ro": {
			class.NFS, "2001:db8::1", false, class.Access{Options: []string{"nfsvers=4.1"}, ReadOnly: true},
		},
		"//192.0.2.1/web hard,nosharesock,port=445,username=web-user,dir_mode=0777,noperm,seal,file_mode=0660": {
			class.SMB, "192.0.2.1", false, class.Access{Options: []string{"file_mode=0660"}},
		},
	} {
		request, _ := shareMount(staging{
			protocol: c.protocol, access: c.access, volume: volume, server: netip.MustParseAddr(c.server),
			appliance: &fleet.Appliance{NAT: c.nat},
		})
		if got := request.Source + " " + strings.Join(request.Options, ","); got != want {
			t.Errorf("got %s\nwant %s", got, want)
		}
	}
}

func TestLongNodeNamesFitALabelAndStayApart(t *testing.T) {
	label := regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?$`)
	long := strings.Repeat("node.", 20)
	if a, b := labelValue(long+"a"), labelValue(long+"b"); a == b || !label.MatchString(a) {
		t.Errorf("got %s and %s", a, b)
	}
}

func TestUnpublishRemovesNoFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "precious")
	must(t, os.WriteFile(file, nil, 0o600))
	_, err := new(Service).NodeUnpublishVolume(t.Context(), &csi.NodeUnpublishVolumeRequest{
		VolumeId: "a", TargetPath: filepath.Dir(file),
	})
	if _, gone := os.Stat(file); err == nil || gone != nil {
		t.Errorf("got %v, and the file: %v", err, gone)
	}
}

func TestUnstageDetachesTheCopyInAnotherContainer(t *testing.T) {
	staging := filepath.Join(t.TempDir(), "globalmount")
	must(t, errors.Join(os.Mkdir(staging, 0o750), os.Symlink("not-an-id", filepath.Join(staging, idLink))))
	need.That(t, unix.Mount("volume", staging, "tmpfs", 0, "") == nil, "permission to mount")
	agent := exec.Command("sleep", "600")
	agent.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS} // Go makes its mounts private.
	must(t, agent.Start())
	t.Cleanup(func() { _ = agent.Process.Kill(); _ = agent.Wait() })
	var stat unix.Stat_t
	must(t, unix.Stat(staging, &stat))
	device := fmt.Sprintf("%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev))
	agentHasMount := func() bool {
		mounts := fmt.Sprint(host.MountsOf([]string{device}))
		return strings.Contains(mounts, fmt.Sprintf("%q for process %d ", staging, agent.Process.Pid))
	}
	if !agentHasMount() {
		t.Error("the copy of the mount is not found")
	}

	must(t, (&Service{log: slog.New(slog.DiscardHandler)}).unstage("static", staging))
	if agentHasMount() {
		t.Error("the other container still has the volume mounted")
	}
	// The kubelet removes the staging directory and its parent, which must then be empty.
	must(t, errors.Join(os.Remove(staging), os.Remove(filepath.Dir(staging))))
}

func TestProtocolThatIsOffIsNotMounted(t *testing.T) {
	for port, want := range map[int]bool{0: false, 1000: true} {
		volume := api.Volume{
			ISCSI: &api.ISCSI{Port: port}, NFS: &api.NFS{Port: port}, SMB: &api.SMB{Port: port, User: "machine"},
		}
		for _, protocol := range []class.Protocol{class.ISCSI, class.NFS, class.SMB} {
			if got := (staging{protocol: protocol, volume: volume}).served(); got != want {
				t.Errorf("%s on port %d is served: %v", protocol, port, got)
			}
		}
	}
	if (staging{protocol: class.SMB, volume: api.Volume{SMB: &api.SMB{Port: 445}}}).served() {
		t.Error("a private volume, which has no machine account, is served")
	}
	if !(staging{protocol: class.Lustre}).served() {
		t.Error("a direct mount needs a gateway")
	}
}

func TestInitiatorNameOutlastsARestartOfISCSID(t *testing.T) {
	registered := make(chan string, 1)
	appliance := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request api.RegisterNode
		if json.NewDecoder(r.Body).Decode(&request) == nil {
			registered <- request.IQN
		}
		_ = json.NewEncoder(w).Encode(api.Info{Host: "127.0.0.1", APIPort: 8460})
	}))
	defer appliance.Close()
	caller, err := client.New(client.Config{Server: appliance.URL, Token: "token"})
	must(t, err)
	l := registration{node: "node1", appliance: &fleet.Appliance{Client: caller}, log: slog.New(slog.DiscardHandler)}
	const first, second = "iqn.2026-01.test:first", "iqn.2026-01.test:second"
	for _, step := range []struct{ found, want string }{{"", ""}, {first, first}, {"", first}, {second, second}} {
		l.initiatorName = func() (string, error) { return step.found, nil }
		_, err := l.register(t.Context())
		must(t, err)
		if got := <-registered; got != step.want {
			t.Errorf("with the name %q on the host, the node registered %q", step.found, got)
		}
	}
}
