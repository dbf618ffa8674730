package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/rig"
)

// tofu runs OpenTofu offline, with our provider and conda-forge's Kubernetes provider.
type tofu struct {
	t   *testing.T
	dir string
	env []string
}

func newTofu(t *testing.T, appliance *rig.Appliance) *tofu {
	need.Program(t, "tofu")
	dir, platform := rig.TempDir(t), runtime.GOOS+"_"+runtime.GOARCH
	ours := filepath.Join(dir, "mirror/stowage.dev/stowage/stowage/1.0.0", platform)
	rig.Run(t, "install", "-D", rig.Build(t, "cmd/terraform-provider-stowage"),
		filepath.Join(ours, "terraform-provider-stowage"))
	token := strings.TrimSpace(appliance.CLI("token", "create", "terraform", "--role", "provisioner"))
	f := &tofu{t: t, dir: dir,
		env: append(os.Environ(), "TF_CLI_CONFIG_FILE="+filepath.Join(dir, "tofurc"), "CHECKPOINT_DISABLE=1",
			"STOWAGE_SERVER="+appliance.Server, "STOWAGE_TOKEN="+token, "STOWAGE_CA="+filepath.Join(dir, "ca.pem"))}
	f.write("ca.pem", appliance.CA)
	f.write("tofurc", fmt.Sprintf("provider_installation {\n filesystem_mirror { path = %q }\n}\n",
		filepath.Join(dir, "mirror")))
	f.write("versions.tf",
		"terraform {\n required_providers {\n stowage = { source = \"stowage.dev/stowage/stowage\" }\n }\n}\n")
	return f
}

func (f *tofu) addKubernetesProvider() {
	program, _ := exec.LookPath("tofu")
	found, _ := filepath.Glob(filepath.Join(filepath.Dir(program), "../plugins/*/hashicorp"))
	need.That(f.t, len(found) == 1, "conda-forge's terraform-provider-kubernetes beside tofu")
	mirror := filepath.Join(f.dir, "mirror/registry.opentofu.org")
	rig.Run(f.t, "mkdir", "-p", mirror)
	rig.Run(f.t, "cp", "-rL", found[0], mirror)
}

func (f *tofu) write(name, text string) {
	if err := os.WriteFile(filepath.Join(f.dir, name), []byte(text), 0o600); err != nil {
		f.t.Fatal(err)
	}
}

// expect runs a subcommand, and requires its exit status and some phrases in its output.
func (f *tofu) expect(status int, args string, phrases ...string) string {
	f.t.Helper()
	words := strings.Fields(args)
	command := exec.Command("tofu", append([]string{words[0], "-no-color"}, words[1:]...)...)
	command.Dir, command.Env = f.dir, f.env
	output, _ := command.CombinedOutput()
	flowed := strings.Join(strings.Fields(string(output)), " ")
	if command.ProcessState.ExitCode() != status {
		f.t.Fatalf("tofu %s exited with %d, want %d:\n%s", args, command.ProcessState.ExitCode(), status, output)
	}
	for _, phrase := range phrases {
		if !strings.Contains(flowed, phrase) {
			f.t.Fatalf("tofu %s did not say %q:\n%s", args, phrase, output)
		}
	}
	return flowed
}

const (
	tofuApply   = "apply -auto-approve"
	tofuPlan    = "plan -detailed-exitcode" // 0 is empty, 1 an error, and 2 has changes.
	tofuDestroy = "destroy -auto-approve"
)

func TestTerraformProvider(t *testing.T) {
	t.Parallel()
	appliance := rig.Start(t, rig.Options{})
	f := newTofu(t, appliance)
	f.write("main.tf", `
variable "size" { default = "64 MiB" }
variable "name" { default = "db" }
variable "who" { default = "192.0.2.11/32" }
variable "snapshot" { default = "first" }
variable "chap" { default = null }
variable "protocol" { default = "iscsi" }
variable "type" { default = "block" }
variable "pool" { default = null }
data "stowage_pool" "default" {}
resource "stowage_volume" "db" {
  name   = var.name
  type   = var.type
  size   = var.size
  pool   = coalesce(var.pool, data.stowage_pool.default.name)
  chap   = true
  labels = { team = "a" }

  chosen_chap = var.chap
}
resource "stowage_grant" "node" {
  volume_id = stowage_volume.db.id
  who       = var.who
  read_only = true
}
resource "stowage_snapshot" "first" {
  volume_id = stowage_volume.db.id
  name      = var.snapshot
}
resource "stowage_volume" "copy" {
  name = "copy"
  size = "100M"
  from = stowage_snapshot.first.source

  protocols = [var.protocol]
}
data "stowage_volume" "copy" { name = stowage_volume.copy.id }
output "copy_type" { value = data.stowage_volume.copy.type }
`)
	f.expect(0, "init")
	f.expect(0, tofuApply, "4 added", `copy_type = "block"`)
	f.expect(0, tofuPlan)
	db := appliance.Volume("db")
	if db.SizeBytes != 64<<20 || len(db.Grants) != 1 || !db.Grants[0].ReadOnly || db.Labels["team"] != "a" {
		t.Fatalf("the appliance has %+v", db)
	}
	if shown := f.expect(0, "show", "chap_secret = (sensitive value)"); strings.Contains(shown, db.ISCSI.CHAP.Secret) {
		t.Fatal("the CHAP secret is shown")
	}

	f.expect(1, tofuPlan+" -var size=32Mi", "A volume can't shrink")
	f.expect(1, tofuPlan+" -var size=lots", "Invalid size")
	f.expect(2, tofuPlan+" -var type=file", "must be replaced", "replaces a volume, and its data is lost")
	appliance.CLI("pool", "add", "new", rig.TempDir(t))
	f.expect(0, tofuApply+" -var name=other -var pool=new", "This plan moves a volume",
		"0 added, 1 changed, 0 destroyed")
	if moved := appliance.Volume("other"); moved.ID != db.ID || moved.Pool != "new" {
		t.Fatalf("after a rename and a move, the appliance has %+v", moved)
	}
	appliance.CLI("volume", "rename", "other", "db")
	appliance.CLI("volume", "move", "db", "--pool", "default")
	f.expect(1, tofuPlan+" -var protocol=nfs -var who=192.0.2.11/24", "Invalid protocols", "one machine or its network")
	f.expect(1, tofuPlan+" -var size=10 -var name=DB", `would store "DB" as "db"`)
	f.expect(1, tofuPlan+" -var size=10", "Invalid size", "from 1 MiB")
	// Neither the clone nor the grant is replaced: the snapshot alone is.
	f.expect(2, tofuPlan+" -var snapshot=second -var who=[::FFFF:192.0.2.11]", "The volume keeps its data",
		"1 to add, 2 to change, 1 to destroy")
	f.write("terraform.tfvars", "size = \"128MiB\"\nchap = { secret = \"initiator-secret\" }")
	f.expect(0, tofuApply, "0 added, 1 changed, 0 destroyed")
	if grown := appliance.Volume("db"); grown.ID != db.ID || grown.SizeBytes != 128<<20 ||
		grown.ISCSI.CHAP.Secret != "initiator-secret" || appliance.Volume("copy").ISCSI.CHAP == nil {
		t.Fatalf("after growing, the appliance has %+v", grown)
	}

	// Drift: what can be put back is, and a larger size is never shrunk.
	appliance.CLI("volume", "deny", "db", "192.0.2.11")
	appliance.CLI("volume", "resize", "db", "256MiB")
	f.expect(1, tofuPlan, `has a size of "256MiB"`)
	f.write("terraform.tfvars", `size = "256MiB"`)
	f.expect(0, tofuApply, "1 added, 1 changed, 0 destroyed") // The change is that chosen_chap is left out again.

	appliance.CLI("volume", "delete", "copy", "--yes")
	f.expect(2, tofuPlan+" -target stowage_volume.copy", "A volume is gone")
	appliance.CLI("volume", "undelete", "copy")

	forget := exec.Command("tofu", "state", "rm", "stowage_volume.db", "stowage_volume.copy", "stowage_grant.node",
		"stowage_snapshot.first")
	forget.Dir, forget.Env = f.dir, f.env
	if output, err := forget.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	f.expect(1, tofuApply+" -target stowage_volume.db", "Can't create the volume")
	f.write("imports.tf", `
import {
  to = stowage_volume.db
  id = "db"
}
import {
  to = stowage_volume.copy # The appliance has rounded its size up.
  id = "copy"
}
import {
  to = stowage_grant.node
  id = "db/192.0.2.11/32"
}
import {
  to = stowage_snapshot.first
  id = "db@first"
}
`)
	f.expect(0, tofuApply, "4 imported, 0 added, 1 changed, 0 destroyed")
	f.expect(0, tofuPlan)

	f.expect(0, tofuDestroy, "4 destroyed")
	for _, list := range []string{"volume", "snapshot"} {
		if left := strings.TrimSpace(appliance.CLI(list, "list", "-o", "json")); left != "[]" {
			t.Errorf("destroy left %s", left)
		}
	}
}

func TestTerraformShrinksAFileVolumeOnlyWhenAllowed(t *testing.T) {
	t.Parallel()
	appliance := rig.Start(t, rig.Options{})
	f := newTofu(t, appliance)
	f.write("main.tf", `
variable "size" { default = "64MiB" }
variable "shrink" { default = false }
resource "stowage_volume" "web" {
  name         = "web"
  type         = "file"
  size         = var.size
  allow_shrink = var.shrink
}
`)
	f.expect(0, "init")
	f.expect(0, tofuApply, "1 added")
	f.expect(1, tofuPlan+" -var size=32MiB", "set allow_shrink = true")
	f.expect(0, tofuApply+" -var size=32MiB -var shrink=true", "0 added, 1 changed, 0 destroyed")
	if got := appliance.Volume("web").SizeBytes; got != 32<<20 {
		t.Errorf("the volume has %d bytes", got)
	}
}

func TestTerraformModule(t *testing.T) {
	t.Parallel()
	appliance := rig.Start(t, rig.Options{})
	kubeconfig := rig.ControlPlane(t)
	kubectl := func(args ...string) string {
		return rig.Run(t, "kubectl", append([]string{"--kubeconfig", kubeconfig}, args...)...)
	}
	existing := appliance.Create(api.CreateVolume{Name: "archive", Type: api.TypeFile, SizeBytes: 1e8})
	f := newTofu(t, appliance)
	f.addKubernetesProvider()
	f.write("main.tf", fmt.Sprintf(`
provider "kubernetes" { config_path = %q }
variable "size" { default = "64Mi" }
module "disk" {
  source            = %q
  name              = "tf-db"
  size              = var.size
  create_csi_driver = true
}
module "shared" {
  source          = %[2]q
  name            = "tf-archive"
  protocol        = "nfs"
  existing_volume = "archive"
}
`, kubeconfig, rig.Path(t, "deploy/terraform")))
	f.expect(0, "init")
	f.expect(0, tofuApply, "8 added")
	f.expect(0, tofuPlan)
	for claim, id := range map[string]string{"tf-db": appliance.Volume("tf-db").ID, "tf-archive": existing.ID} {
		got := kubectl("get", "pv", "stowage-"+id, "-o",
			"jsonpath={.status.phase} {.spec.claimRef.name} {.spec.csi.driver} {.spec.csi.volumeHandle}")
		if want := "Bound " + claim + " csi.stowage.dev " + id; got != want {
			t.Errorf("the PersistentVolume has %q, want %q", got, want)
		}
	}
	f.expect(0, tofuApply+" -var size=128Mi", "0 added, 2 changed, 0 destroyed")

	f.expect(0, tofuDestroy+" -var size=128Mi", "8 destroyed")
	if left := kubectl("get", "pv,pvc,storageclass,csidriver", "-o", "name"); left != "" {
		t.Errorf("destroy left %s", left)
	}
	if volumes, err := appliance.Client.Volumes(t.Context(), api.VolumeFilter{}); err != nil ||
		len(volumes.Items) != 1 || volumes.Items[0].ID != existing.ID {
		t.Errorf("after destroy, the appliance has %+v (%v); want the existing volume alone", volumes.Items, err)
	}
}

func TestTerraformChangesTheCacheModeInPlace(t *testing.T) {
	t.Parallel()
	appliance := rig.Start(t, rig.Options{})
	f := newTofu(t, appliance)
	f.write("main.tf", `
variable "cache" { default = "writeback" }
resource "stowage_volume" "db" {
  name  = "db"
  type  = "block"
  size  = "16MiB"
  cache = var.cache
}
`)
	f.expect(0, "init")
	for _, mode := range []api.CacheMode{api.CacheWriteback, api.CacheWritethrough} {
		f.expect(0, tofuApply+" -var cache="+string(mode), "0 destroyed")
		if got := appliance.Volume("db").CacheMode(); got != mode {
			t.Errorf("the cache mode is %q, want %q", got, mode)
		}
	}
}
