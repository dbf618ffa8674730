package inventory

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"stowage.dev/stowage/test/require"
)

// knownSettings lists the tables that someone has decided belong in a backup of the appliance's settings.
var knownSettings = []string{
	"client_groups",
	"nodes",
	"receivers",
	"peers",
	"schedules",
	"tokens",
	"users",
}

func openForSettings(t *testing.T, path string) *DB {
	db, err := Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db
}

func TestEveryTableIsClassifiedAsSettingsOrState(t *testing.T) {
	db := openForSettings(t, filepath.Join(t.TempDir(), FileName))
	tables, err := settingsTables(db.orm)
	require.NoError(t, err)
	slices.Sort(tables)
	require.True(t, slices.Equal(tables, slices.Sorted(slices.Values(knownSettings))),
		"the tables of settings are %q; "+
			"if users would want a new one back on a new machine, add it to knownSettings in this file, and "+
			"otherwise to stateTables in settings.go", tables)
	for _, table := range stateTables {
		require.True(t, db.orm.Migrator().HasTable(table), "there is no table %s", table)
	}
}

func TestSettingsMoveToAnotherInventory(t *testing.T) {
	dir := t.TempDir()
	old, fresh := openForSettings(t, filepath.Join(dir, "old")), openForSettings(t, filepath.Join(dir, "fresh"))
	token := Token{Name: "csi", Role: "provisioner", Hash: []byte{0, 1, 255}, CreatedAt: time.Unix(1e9, 5).UTC()}
	local := Token{Name: "local", Hash: []byte{3}, CreatedAt: token.CreatedAt}
	require.NoError(t, old.CreateToken(token))
	require.NoError(t, old.CreateToken(Token{Name: "local", Hash: []byte{2}}))
	require.NoError(t, old.SaveBackupTarget(BackupTarget{Name: "usb"}, []Backup{{Target: "usb", ID: "1"}}, nil))
	require.NoError(t, fresh.CreateToken(local))

	require.NoError(t, old.ExportSettings(filepath.Join(dir, "export")))
	export := openForSettings(t, filepath.Join(dir, "export"))
	for _, wanted := range []int64{1, 0} {
		added, err := fresh.ImportSettings(export)
		require.NoError(t, err)
		require.Equal(t, wanted, added)
	}
	tokens, err := fresh.Tokens()
	require.NoError(t, err)
	require.Equal(t, []Token{token, local}, tokens)
	backups, err := export.Backups("usb")
	require.NoError(t, err)
	require.Equal(t, nil, backups)
	targets, err := export.BackupTargets()
	require.NoError(t, err)
	require.Equal(t, 0, len(targets)) // They hold secrets that open other repositories.
}

func TestImportTakesNewTablesAndLeavesOutDanglingRows(t *testing.T) {
	dir := t.TempDir()
	old, fresh := openForSettings(t, filepath.Join(dir, "old")), openForSettings(t, filepath.Join(dir, "fresh"))
	for _, db := range []*DB{old, fresh} {
		require.NoError(t, db.orm.Exec(`CREATE TABLE later ("order" TEXT, pool TEXT REFERENCES pools)`).Error)
	}
	require.NoError(t, old.orm.Exec(`INSERT INTO pools (name, id, path, is_default, overcommit)
		VALUES ('fast', '1', '/fast', 1, 1); INSERT INTO later VALUES ('a', 'fast'), ('b', NULL)`).Error)
	_, err := fresh.ImportSettings(old)
	require.NoError(t, err)
	var kept []string
	require.NoError(t, fresh.orm.Raw(`SELECT "order" FROM later`).Scan(&kept).Error)
	require.Equal(t, []string{"b"}, kept)
}
