package helm

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi/class"
	"stowage.dev/stowage/server/csi/fleet"
	"stowage.dev/stowage/test/need"
)

const (
	east = "--set=appliances.east.server=https://east.example.com:8460," +
		"appliances.east.provisionerToken=east-p,appliances.east.nodeToken=east-n"
	inCluster = "--set=appliance.enabled=true"
)

// object is the part of a manifest that these tests read.
type object struct {
	Kind       string
	Metadata   struct{ Name string }
	Data       map[string]string
	Parameters map[string]string
	Spec       struct {
		StorageClassName  string `yaml:"storageClassName"`
		Resources         struct{ Requests struct{ Storage string } }
		ClaimPropertySets []struct {
			AccessModes []string `yaml:"accessModes"`
			VolumeMode  string   `yaml:"volumeMode"`
		} `yaml:"claimPropertySets"`
	}
}

// rendering is what `helm template` printed.
type rendering struct {
	t       *testing.T
	text    string
	objects []object
}

func template(t *testing.T, args ...string) ([]byte, error) {
	need.Program(t, "helm")
	return exec.Command("helm", append([]string{"template", "stowage", "./stowage"}, args...)...).CombinedOutput()
}

func render(t *testing.T, args ...string) rendering {
	t.Helper()
	text, err := template(t, args...)
	if err != nil {
		t.Fatalf("%v: %s", err, text)
	}
	return rendering{t, string(text), decode(t, text)}
}

func decode(t *testing.T, text []byte) (objects []object) {
	t.Helper()
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var next object
		err := decoder.Decode(&next)
		if errors.Is(err, io.EOF) {
			return objects
		}
		must(t, err)
		objects = append(objects, next)
	}
}

func (r rendering) find(kind, name string) object {
	r.t.Helper()
	index := slices.IndexFunc(r.objects, func(o object) bool { return o.Kind == kind && o.Metadata.Name == name })
	if index < 0 {
		r.t.Fatalf("there is no %s %s", kind, name)
	}
	return r.objects[index]
}

// appliances loads a component's Secret as the driver does.
func (r rendering) appliances(component string, role api.Role) fleet.Config {
	r.t.Helper()
	text, err := base64.StdEncoding.DecodeString(r.find("Secret", "stowage-"+component).Data["appliances.yaml"])
	must(r.t, err)
	path := filepath.Join(r.t.TempDir(), "appliances.yaml")
	must(r.t, os.WriteFile(path, text, 0o600))
	config, err := fleet.LoadConfig(path)
	must(r.t, err)
	_, err = fleet.New(config, role)
	must(r.t, err)
	return config
}

func TestSidecarsSuitTheCluster(t *testing.T) {
	t.Parallel()
	for version, tags := range map[string][]string{
		"1.21.0":        {"provisioner:v3.", "attacher:v4.4.", "resizer:v1.9.", "snapshotter:v6.", "registrar:v2.9."},
		"1.28.15+k3s1":  {"provisioner:v3.", "snapshotter:v6."},
		"1.29.0-eks-1a": {"provisioner:v5.", "resizer:v1.12.", "snapshotter:v8.2."},
		"1.36.1":        {"provisioner:v6.", "attacher:v4.12.", "resizer:v2.", "snapshotter:v8.6.", "registrar:v2.17."},
	} {
		text := render(t, east, "--set=snapshotClass.enabled=true", "--kube-version="+version).text
		for _, tag := range tags {
			if !strings.Contains(text, tag) {
				t.Errorf("Kubernetes %s gets no %s", version, tag)
			}
		}
		// Before version 5, the provisioner ignores topology unless it is told not to.
		if gated := strings.Contains(text, "Topology=true"); gated != (tags[0] == "provisioner:v3.") {
			t.Errorf("Kubernetes %s: the feature gate is given: %v", version, gated)
		}
	}
}

func TestGroupSnapshotsTurnOnTheSnapshottersFeatureGate(t *testing.T) {
	t.Parallel()
	for value, want := range map[string]bool{"true": true, "false": false} {
		text := render(t, east, "--set=groupSnapshots.enabled="+value, "--kube-version=1.32.0").text
		if gated := strings.Contains(text, "CSIVolumeGroupSnapshot=true"); gated != want {
			t.Errorf("groupSnapshots.enabled=%s: the feature gate is given: %v", value, gated)
		}
	}
}

func TestKubeletThatAppliesFSGroupLeavesSharedVolumesAlone(t *testing.T) {
	t.Parallel()
	for version, wantDefaultFSType := range map[string]bool{"1.22.17": true, "1.23.0": false} {
		text := render(t, east, "--kube-version="+version).text
		if !strings.Contains(text, "fsGroupPolicy: ReadWriteOnceWithFSType") {
			t.Errorf("Kubernetes %s gets another fsGroupPolicy", version)
		}
		if got := strings.Contains(text, "--default-fstype=ext4"); got != wantDefaultFSType {
			t.Errorf("Kubernetes %s gets a default fsType: %v", version, got)
		}
	}
}

func TestChartInstallsTheImageOfItsOwnVersion(t *testing.T) {
	t.Parallel()
	need.Program(t, "helm", "make")
	dist := t.TempDir()
	build := exec.Command("make", "-sC", "../..", "image", "chart", "DOCKER=echo", "VERSION=1.2.0+7", "DIST="+dist)
	built, err := build.CombinedOutput()
	if err != nil || !strings.Contains(string(built), "VERSION=1.2.0+7 --tag stowage:1.2.0_7 ") {
		t.Fatalf("%v: %s", err, built)
	}
	text, err := exec.Command("helm", "template", "stowage", dist+"/stowage-1.2.0+7.tgz", east).CombinedOutput()
	if err != nil || !strings.Contains(string(text), `image: "stowage:1.2.0_7"`) {
		t.Errorf("%v: the packaged chart renders\n%s", err, text)
	}

	dockerfile, err := os.ReadFile("../../Dockerfile")
	must(t, err)
	version := regexp.MustCompile(`ARG VERSION=(\S+)`).FindSubmatch(dockerfile)
	if version == nil || !strings.Contains(render(t, east).text, `image: "stowage:`+string(version[1])+`"`) {
		t.Errorf("the chart in the source tree does not install the Dockerfile's default version, %q", version)
	}
}

func TestDriverAcceptsEveryModeOfTheKubeVirtProfiles(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile("../kubernetes/kubevirt/storage-profiles.yaml")
	must(t, err)
	chart := render(t, east)
	for _, profile := range decode(t, text) {
		parameters, err := class.Parse(chart.find("StorageClass", profile.Metadata.Name).Parameters)
		must(t, err)
		if len(profile.Spec.ClaimPropertySets) == 0 {
			t.Errorf("%s has no claimPropertySets", profile.Metadata.Name)
		}
		for _, set := range profile.Spec.ClaimPropertySets {
			manyNodes := slices.Contains(set.AccessModes, "ReadWriteMany")
			must(t, class.Access{Raw: set.VolumeMode == "Block", ManyNodes: manyNodes}.Check(parameters.NewProtocol()))
		}
	}
}

func TestNodesGetNoProvisionerToken(t *testing.T) {
	t.Parallel()
	r := render(t, east, inCluster, "--set=defaultAppliance=east,appliances.east.storageNetwork=198.51.100.0/24")
	nodes, controller := r.appliances("node", api.RoleNode), r.appliances("controller", api.RoleProvisioner)
	want := fleet.Endpoint{
		Server: "https://east.example.com:8460", NodeToken: "east-n", StorageNetwork: "198.51.100.0/24",
	}
	if nodes.Appliances["east"] != want || nodes.Appliances["in-cluster"].ProvisionerToken != "" ||
		controller.DefaultAppliance != "east" {
		t.Errorf("the nodes get %+v, and the controller %+v", nodes, controller)
	}
	preset := r.find("Secret", "stowage-appliance").Data
	for role, token := range map[string]string{
		"node":        nodes.Appliances["in-cluster"].NodeToken,
		"provisioner": controller.Appliances["in-cluster"].ProvisionerToken,
	} {
		if base64.StdEncoding.EncodeToString([]byte(token)) != preset[role] {
			t.Errorf("the appliance does not know the %s's token", role)
		}
	}
}

func TestEveryClaimTakesAClassOrAnExistingClaim(t *testing.T) {
	t.Parallel()
	for made, existing := range map[string]string{"pool": "state", "state": "pool"} {
		r := render(t, inCluster,
			"--set=appliance.smb=true,appliance."+made+".storageClassName=rbd",
			"--set=appliance."+made+".size=2 GiB,appliance."+existing+".existingClaim=mine")
		spec := r.find("PersistentVolumeClaim", "stowage-"+made).Spec
		if spec.StorageClassName != "rbd" || spec.Resources.Requests.Storage != "2Gi" ||
			strings.Count(r.text, "kind: PersistentVolumeClaim") != 1 ||
			!strings.Contains(r.text, `claimName: "mine"`) {
			t.Errorf("with an existing %s claim, the %s claim is %+v", existing, made, spec)
		}
	}
}

func TestDriverAcceptsEveryClass(t *testing.T) {
	t.Parallel()
	objects := render(t, inCluster, "--set=appliance.smb=true,classes.stowage-shared.enabled=false",
		`--set-json=classes.wide={"parameters": {"stripeSize": 4194304, "chap": false}}`).objects
	examples, _ := filepath.Glob("../kubernetes/*.yaml")
	for _, example := range examples {
		text, err := os.ReadFile(example)
		must(t, err)
		objects = append(objects, decode(t, text)...)
	}
	var names []string
	for _, o := range objects {
		if o.Kind == "StorageClass" {
			names = append(names, o.Metadata.Name)
			if _, err := class.Parse(o.Parameters); err != nil {
				t.Errorf("%s: %v", o.Metadata.Name, err)
			}
		}
	}
	want := []string{"stowage-block", "stowage-smb", "wide", "stowage-lustre", "stowage-lustre-nfs"}
	if !slices.Equal(names, want) {
		t.Errorf("the classes are %v, not %v", names, want)
	}
}

func TestKubeletDirIsConfigurable(t *testing.T) {
	t.Parallel()
	text := render(t, east, "--set=kubeletDir=/srv/k0s/kubelet/").text
	if strings.Contains(text, "/var/lib/kubelet") ||
		!strings.Contains(text, "=/srv/k0s/kubelet/plugins/csi.stowage.dev/csi.sock") {
		t.Errorf("the chart renders\n%s", text)
	}
}

func TestBadValuesAreRefusedWithAHint(t *testing.T) {
	t.Parallel()
	for hint, args := range map[string][]string{
		"stowage kubernetes connect": nil,
		"kubeletdir":                 {east, "--set=kubeletdir=/x"},
		"nodeToken":                  {"--set=appliances.a.server=https://a,appliances.a.provisionerToken=p"},
		"set defaultAppliance":       {east, inCluster},
		"give one of east":           {east, "--set=defaultAppliance=west"},
		"need appliance.enabled":     {east, "--set=appliance.smb=true"},
		"its own class":              {inCluster, "--set=classes.stowage-block.default=true"},
		"name it like a-shared": {inCluster,
			"--set=appliance.shares.a.existingClaim=a,appliance.shares.a.size=1Gi"},
		"a claim of their own": {inCluster,
			"--set=appliance.pool.existingClaim=a,appliance.state.existingClaim=a"},
		"a;b": {inCluster,
			"--set=appliance.shares.a;b.existingClaim=a,appliance.shares.a;b.size=1Gi"},
		"must be set together": {"--set=node.existingSecret=mine"},
		"1.21":                 {east, "--kube-version=1.20.9"},
	} {
		if text, err := template(t, args...); err == nil || !strings.Contains(string(text), hint) {
			t.Errorf("%v gave %v: %.300s; want %q", args, err, text, hint)
		}
	}
}
