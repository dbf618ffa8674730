package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/rig"
)

// snapshotCRDs is the module that holds the snapshot CRDs. .ci/install downloads it.
const snapshotCRDs = "github.com/kubernetes-csi/external-snapshotter/client/v8@v8.4.0"

// chartCluster is a control plane with one node, which has no kubelet.
type chartCluster struct {
	t          *testing.T
	kubeconfig string
}

func (c chartCluster) run(program string, args ...string) string {
	c.t.Helper()
	return rig.Run(c.t, program, append([]string{"--kubeconfig", c.kubeconfig, "--namespace", "stowage"}, args...)...)
}

func (c chartCluster) get(what, path string) string {
	c.t.Helper()
	return c.run("kubectl", append(append([]string{"get"}, strings.Fields(what)...), "--output", "jsonpath="+path)...)
}

func (c chartCluster) install(args ...string) {
	c.t.Helper()
	c.run("helm", append([]string{"upgrade", "--install", "stowage", rig.Path(c.t, "deploy/helm/stowage"),
		"--create-namespace"}, args...)...)
}

func (c chartCluster) await(what, path, want string) {
	c.t.Helper()
	rig.Eventually(c.t, fmt.Sprintf("%s shows %q", what, want), func() bool { return c.get(what, path) == want })
}

func TestChart(t *testing.T) {
	t.Parallel()
	need.Program(t, "helm")
	crds := filepath.Join(strings.TrimSpace(rig.Run(t, "go", "env", "GOMODCACHE")), snapshotCRDs, "config/crd")
	_, err := os.Stat(crds)
	need.That(t, err == nil, "the snapshot CRDs: go mod download "+snapshotCRDs)
	c := chartCluster{t, rig.ControlPlane(t)}
	// Without validation, an old API server drops the fields that it does not know.
	c.run("kubectl", "create", "--validate=false", "--kustomize", crds)
	c.run("kubectl", "create", "--filename", csiWrite(t, rig.TempDir(t)+"/node.yaml",
		"apiVersion: v1\nkind: Node\nmetadata: {name: node1, labels: {kubernetes.io/os: linux}}\n"))
	c.run("kubectl", "wait", "--for", "condition=established", "--all", "crd")
	t.Run("external appliance", func(t *testing.T) { chartWithExternalAppliance(chartCluster{t, c.kubeconfig}) })
	t.Run("in-cluster appliance", func(t *testing.T) { chartWithOwnAppliance(chartCluster{t, c.kubeconfig}) })
}

const chartComponents = `{.items[*].metadata.labels.app\.kubernetes\.io/component}`

func chartWithExternalAppliance(c chartCluster) {
	t := c.t
	appliance := rig.Start(t, rig.Options{})
	c.install("--values", csiWrite(t, rig.TempDir(t)+"/values.yaml", appliance.CLI("kubernetes", "connect")), "--set",
		"snapshotClass.enabled=true")
	c.await("pods", chartComponents, "controller node")
	c.run("kubectl", "apply", "--validate=strict", "--filename", rig.Path(t, "deploy/kubernetes"))
	c.await("pvc datasets", "{.status.phase}", "Bound")
	got := c.get("pvc db", `{.metadata.annotations.volume\.beta\.kubernetes\.io/storage-provisioner}`)
	if got != "csi.stowage.dev" {
		t.Errorf("the claim waits for %q", got)
	}
	if rights := c.run("kubectl", "auth", "can-i", "--list", "--as",
		"system:serviceaccount:stowage:stowage-controller"); strings.Contains(rights, "secrets") ||
		strings.Contains(rights, "pods") || !strings.Contains(rights, "volumeattachments") {
		t.Errorf("the controller's rights are\n%s", rights)
	}

	// The pods' own command lines and Secrets, against the real appliance.
	controller := csi.NewControllerClient(csiDial(t, c.runPlugin("deployment/stowage-controller", "env")))
	node := csi.NewNodeClient(csiDial(t, c.runPlugin("daemonset/stowage-node", "env")))
	_, err := node.NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
	must(t, err)
	cluster := &csiCluster{ControllerClient: controller, t: t}
	claim := csiClaim("db", "", csiUse(""))
	must(t, json.Unmarshal([]byte(c.get("storageclass stowage-block", "{.parameters}")), &claim.Parameters))
	must(t, cluster.attach(cluster.provision(claim), "node1"))
	c.run("helm", "uninstall", "stowage")
}

func chartWithOwnAppliance(c chartCluster) {
	t := c.t
	need.Program(t, "setpriv", "smbclient")
	values := "--set=appliance.enabled=true,appliance.shares.photos-shared.existingClaim=photos," +
		"appliance.shares.photos-shared.size=64Mi"
	c.install(values)
	credentials := c.get("secret stowage-appliance", "{.data}")
	c.run("kubectl", "patch", "csidriver", "csi.stowage.dev", "--field-manager=helm",
		"--patch", `{"spec": {"fsGroupPolicy": "File"}}`)
	c.install("--reuse-values", "--set=appliance.smb=true")
	if got := c.get("csidriver csi.stowage.dev", "{.spec.fsGroupPolicy}"); got != "File" {
		t.Errorf("an upgrade changed fsGroupPolicy to %s, which an older API server would refuse", got)
	}
	if c.get("secret stowage-appliance", "{.data}") != credentials {
		t.Error("an upgrade changed the certificate or the tokens")
	}
	c.await("pod stowage-appliance-0 --ignore-not-found", "{.spec.containers[*].name}", "appliance adopt")
	c.await("pvc photos-shared", "{.status.phase}", "Bound")
	chartRunsItsAppliance(c)

	const claims = "pvc stowage-pool stowage-state"
	const identity = "{.items[*].metadata.uid}{.items[*].metadata.deletionTimestamp}"
	before := c.get(claims, identity)
	c.run("helm", "uninstall", "stowage", "--wait")
	c.install(values)
	if after := c.get(claims, identity); after != before {
		t.Errorf("the claims were %s, and after a reinstall are %s", before, after)
	}
}

// chartRunsItsAppliance runs the appliance's containers as processes in a network of their own, with the
// pod's command lines, Secrets and capabilities.
func chartRunsItsAppliance(c chartCluster) {
	t := c.t
	address := rig.NewMachine(t, "pod")
	inPod := []string{"ip", "netns", "exec", "pod"}
	pod := c.readPod("statefulset/stowage-appliance")
	csiWrite(t, pod.root+"/srv/shares/photos-shared/old.txt", "from before\n")
	pod.replace = append(pod.replace, "stowage-appliance.stowage.svc", address)
	for _, container := range pod.Containers {
		capabilities := strings.ToLower(strings.Join(append([]string{"-all"},
			container.SecurityContext.Capabilities.Add...), ",+"))
		// In a real container, the device cgroup keeps Samba from opening device nodes. A nodev mount stands in for it.
		nodev := []string{"sh", "-c", `mount --bind -o nodev "$0" "$0" && exec "$@"`, pod.root}
		unprivileged := []string{"setpriv", "--no-new-privs", "--bounding-set=" + capabilities}
		pod.start(container, slices.Concat(inPod, nodev, unprivileged)...)
	}
	stowage := func(args ...string) (string, error) {
		return rig.Try("ip", append(append(inPod[1:], "env", "STOWAGE_DATA_DIR="+pod.root+"/srv/state/data",
			rig.Stowage(t)), args...)...)
	}
	var shared api.Volume
	rig.Eventually(t, "the claim is shared over SMB", func() bool {
		output, err := stowage("volume", "show", "photos-shared", "--show-secrets", "-o", "json")
		return err == nil && json.Unmarshal([]byte(output), &shared) == nil && shared.SMB != nil
	})

	cluster := &csiCluster{
		t:                t,
		ControllerClient: csi.NewControllerClient(csiDial(t, c.runPlugin("deployment/stowage-controller", inPod...))),
	}
	_, err := csi.NewNodeClient(csiDial(t, c.runPlugin("daemonset/stowage-node", inPod...))).NodeGetInfo(t.Context(),
		&csi.NodeGetInfoRequest{})
	must(t, err)
	handle := c.get("pv stowage-photos-shared", "{.spec.csi.volumeHandle}")
	must(t, cluster.attach(&csiVolume{Volume: &csi.Volume{VolumeId: handle}, capability: csiUse("")}, "node1"))
	cluster.provision(csiClaim("uploads", "smb", csiUse("")))

	guest := rig.SharedGuest(t, 1)
	for _, who := range []string{rig.HostAddress, guest.Address} {
		if output, err := stowage("volume", "allow", "photos-shared", who); err != nil {
			t.Fatal(output)
		}
	}
	guest.Runf(t, `mount --mkdir -t nfs %s:/photos-shared /run/photos; trap 'umount /run/photos' EXIT
		cp /run/photos/old.txt /run/photos/new.txt
		chown 1000 /run/photos/new.txt; chmod 644 /run/photos/new.txt`, address)
	if got := rig.Run(t, "smbclient", "//"+address+"/photos-shared", "-U", shared.SMB.User+"%"+shared.SMB.Password,
		"-c", "get new.txt -"); !strings.Contains(got, "from before") {
		t.Errorf("over SMB, the claim's file holds %q", got)
	}
}

// runPlugin runs a workload's plugin, and returns its endpoint once its probe passes.
func (c chartCluster) runPlugin(workload string, wrapper ...string) string {
	c.t.Helper()
	pod := c.readPod(workload)
	plugin := pod.Containers[0]
	pod.start(plugin, wrapper...)
	probe := pod.expand(plugin.LivenessProbe.Exec.Command)
	rig.Eventually(c.t, "the probe of "+workload+" passes", func() bool {
		_, err := rig.Try(rig.Stowage(c.t), probe[1:]...)
		return err == nil
	})
	return "unix://" + pod.root + "/csi/csi.sock"
}

// chartPod is the part of a pod's spec that is needed to run its containers as processes. Its volumes are directories
// under root.
type chartPod struct {
	Containers []chartContainer
	Volumes    []struct {
		Name   string
		Secret struct {
			SecretName string
			Items      []struct{ Key string }
		}
	}

	t       *testing.T
	root    string
	replace []string // Pairs of old and new strings, to replace in its command lines.
}

type chartContainer struct {
	Command, Args   []string
	Env             []struct{ Name, Value string }
	VolumeMounts    []struct{ Name, MountPath string }
	SecurityContext struct{ Capabilities struct{ Add []string } }
	LivenessProbe   struct{ Exec struct{ Command []string } }
}

func (c chartCluster) readPod(workload string) *chartPod {
	c.t.Helper()
	pod := &chartPod{t: c.t, root: rig.TempDir(c.t), replace: []string{"$(NODE_NAME)", "node1"}}
	must(c.t, json.Unmarshal([]byte(c.get(workload, "{.spec.template.spec}")), pod))
	for _, prefix := range []string{"/csi/", "/etc/stowage-", "/srv/"} {
		pod.replace = append(pod.replace, prefix, pod.root+prefix)
	}
	for _, mount := range pod.Containers[0].VolumeMounts {
		must(c.t, os.MkdirAll(pod.root+mount.MountPath, 0o755))
		for _, volume := range pod.Volumes {
			if volume.Name != mount.Name || volume.Secret.SecretName == "" {
				continue
			}
			var data map[string][]byte
			must(c.t, json.Unmarshal([]byte(c.get("secret "+volume.Secret.SecretName, "{.data}")), &data))
			for key, value := range data {
				if items := volume.Secret.Items; items == nil || slices.Contains(items, struct{ Key string }{key}) {
					// There is no cluster DNS. The certificate is for localhost too.
					text := strings.ReplaceAll(string(value), "stowage-appliance.stowage.svc", "localhost")
					csiWrite(c.t, filepath.Join(pod.root, mount.MountPath, key), text)
				}
			}
		}
	}
	return pod
}

func (p *chartPod) expand(words []string) (expanded []string) {
	for _, word := range words {
		expanded = append(expanded, strings.NewReplacer(p.replace...).Replace(word))
	}
	return expanded
}

func (p *chartPod) start(container chartContainer, wrapper ...string) {
	p.t.Helper()
	if container.Command == nil {
		container.Command = []string{"stowage"}
	}
	command := exec.Command(wrapper[0],
		slices.Concat(wrapper[1:], p.expand(container.Command), p.expand(container.Args))...)
	command.Env = []string{"PATH=" + filepath.Dir(rig.Stowage(p.t)) + ":" + os.Getenv("PATH")}
	for _, variable := range container.Env {
		command.Env = append(command.Env, p.expand([]string{variable.Name + "=" + variable.Value})...)
	}
	csiRun(p.t, command)
}
