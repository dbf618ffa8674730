package inventory

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"stowage.dev/stowage/test/must"
)

// knownSettings lists the tables that someone has decided belong in a backup of the appliance's settings.
var knownSettings = []string{
	"backup_targets",
	"nodes",
	"tokens",
}

func openForSettings(t *testing.T, path string) *DB {
	db, err := Open(path)
	must.Succeed(t, err)
	t.Cleanup(func() { must.Succeed(t, db.Close()) })
	return db
}

func TestEveryTableIsClassifiedAsSettingsOrState(t *testing.T) {
	db := openForSettings(t, filepath.Join(t.TempDir(), FileName))
	tables, err := settingsTables(db.orm)
	must.Succeed(t, err)
	slices.Sort(tables)
	must.Hold(t, slices.Equal(tables, slices.Sorted(slices.Values(knownSettings))), "the tables of settings are %q; "+
		"if users would want a new one back on a new machine, add it to knownSettings in this file, and otherwise to "+
		"stateTables in settings.go", tables)
	for _, table := range stateTables {
		must.Hold(t, db.orm.Migrator().HasTable(table), "there is no table %s", table)
	}
}

func TestSettingsMoveToAnotherInventory(t *testing.T) {
	dir := t.TempDir()
	old, fresh := openForSettings(t, filepath.Join(dir, "old")), openForSettings(t, filepath.Join(dir, "fresh"))
	token := Token{Name: "csi", Role: "provisioner", Hash: []byte{0, 1, 255}, CreatedAt: time.Unix(1e9, 5).UTC()}
	local := Token{Name: "local", Hash: []byte{3}, CreatedAt: token.CreatedAt}
	must.Succeed(t, old.CreateToken(token))
	must.Succeed(t, old.CreateToken(Token{Name: "local", Hash: []byte{2}}))
	must.Succeed(t, old.SaveBackupTarget(BackupTarget{Name: "usb"}, []Backup{{Target: "usb", ID: "1"}}, nil))
	must.Succeed(t, fresh.CreateToken(local))

	must.Succeed(t, old.ExportSettings(filepath.Join(dir, "export")))
	export := openForSettings(t, filepath.Join(dir, "export"))
	for _, wanted := range []int64{2, 0} {
		added, err := fresh.ImportSettings(export)
		must.Succeed(t, err)
		must.Equal(t, wanted, added)
	}
	tokens, err := fresh.Tokens()
	must.Succeed(t, err)
	must.Equal(t, []Token{token, local}, tokens)
	backups, err := export.Backups("usb")
	must.Succeed(t, err)
	must.Equal(t, nil, backups)
}

func TestImportTakesNewTablesAndLeavesOutDanglingRows(t *testing.T) {
	dir := t.TempDir()
	old, fresh := openForSettings(t, filepath.Join(dir, "old")), openForSettings(t, filepath.Join(dir, "fresh"))
	for _, db := range []*DB{old, fresh} {
		must.Succeed(t, db.orm.Exec(`CREATE TABLE later ("order" TEXT, pool TEXT REFERENCES pools)`).Error)
	}
	must.Succeed(t, old.orm.Exec(`INSERT INTO pools (name, id, path, is_default, overcommit)
		VALUES ('fast', '1', '/fast', 1, 1); INSERT INTO later VALUES ('a', 'fast'), ('b', NULL)`).Error)
	_, err := fresh.ImportSettings(old)
	must.Succeed(t, err)
	var kept []string
	must.Succeed(t, fresh.orm.Raw(`SELECT "order" FROM later`).Scan(&kept).Error)
	must.Equal(t, []string{"b"}, kept)
}
