// Package inventory keeps the appliance's records in one SQLite file, such as its pools, volumes, snapshots, tokens and
// events.
//
// A write that returns nil has reached the disk. No call takes a context, because the caller of an interrupted write
// would not know whether it was committed. Each table is written by only one package.
package inventory

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/mattn/go-sqlite3"
	"golang.org/x/sys/unix"
	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
)

// FileName is the inventory's name in the data directory.
const FileName = "inventory.db"

// The kinds of failure. The errors that wrap these name the file and the remedy.
var (
	ErrNewer   = errors.New("was written by a newer version of Stowage")
	ErrDamaged = errors.New("is damaged")
	ErrFull    = errors.New("has no space to grow")
	ErrExists  = errors.New("has such a record already")
)

const (
	connections      = 4
	rowsPerStatement = 200
	// reserveBytes is preallocated for the journal. The default pool shares the inventory's filesystem, and
	// when that is full, even deleting a volume needs a write to the inventory.
	reserveBytes = 8 << 20
	// reserveSuffix names the file that holds the reserve while the inventory is closed and has no log.
	reserveSuffix = "-reserve"
)

// DB is an open inventory. It is safe for concurrent use.
type DB struct {
	path    string
	journal journal
	orm     *gorm.DB

	writing    sync.Mutex                // Queues writers, which SQLite would have sleep and retry.
	writeBegan atomic.Pointer[time.Time] // Of the transaction that is running, or nil.
}

// journal is one of SQLite's ways to make a transaction atomic.
type journal struct {
	options string
	suffix  string // Of the file that holds it.
}

var (
	writeAheadLog = journal{"_journal_mode=WAL&_busy_timeout=5000", "-wal"}
	// PERSIST keeps the journal's file, and with it the reserve. Readers and the writer wait for each other here, for
	// as long as a sync takes.
	rollbackJournal = journal{"_journal_mode=PERSIST&_busy_timeout=120000", "-journal"}
)

// Open opens or creates the inventory at path, and migrates its schema.
func Open(path string) (*DB, error) { return openWith(path, writeAheadLog) }

// OpenShared is Open for a filesystem that several hosts use in turn, where SQLite does not support a write-ahead log.
// It uses a rollback journal. Each of the two opens a file that the other has written.
func OpenShared(path string) (*DB, error) { return openWith(path, rollbackJournal) }

func openWith(path string, journal journal) (*DB, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	// It holds secrets. SQLite gives the files beside it the same mode.
	//nolint:gosec // The administrator chose the directory.
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err == nil {
		err = file.Close()
	}
	if err != nil {
		return nil, fmt.Errorf("opening the inventory: %w", err)
	}
	_ = os.Remove(path + reserveSuffix) // After a crash there is none, and the log is still there.
	// With unix-excl, SQLite keeps the index of its log in memory, and other processes out. A read then writes
	// nothing, so it still works while the filesystem is frozen. By default each read writes to a mapped file.
	const options = "vfs=unix-excl&_synchronous=FULL&_foreign_keys=on&_txlock=immediate&"
	source := url.URL{Scheme: "file", Path: path, RawQuery: options + journal.options}
	db := &DB{path: path, journal: journal}
	db.orm, err = gorm.Open(sqlite.Open(source.String()),
		&gorm.Config{Logger: logger.Discard, SkipDefaultTransaction: true})
	if err != nil {
		return nil, db.explain(err)
	}
	if err := db.prepare(); err != nil {
		return nil, errors.Join(db.explain(err), db.Close())
	}
	return db, nil
}

func (db *DB) prepare() error {
	conns, err := db.orm.DB()
	if err != nil {
		return err
	}
	conns.SetMaxOpenConns(connections)
	conns.SetMaxIdleConns(connections)
	var verdict string
	if err := db.orm.Raw("PRAGMA quick_check(1)").Scan(&verdict).Error; err != nil {
		return err
	}
	if verdict != "ok" {
		return db.Damaged(fmt.Errorf("%q", verdict))
	}
	if err := db.migrate(migrations); err != nil {
		return err
	}
	if err := openConnections(conns); err != nil {
		return err
	}
	// SQLite locks no byte of the journal, so closing it there drops no lock.
	preallocate(db.path+db.journal.suffix, os.O_CREATE)
	return nil
}

// openConnections fills the pool of connections. Opening one later could block on a frozen filesystem.
func openConnections(conns *sql.DB) error {
	for range connections {
		conn, err := conns.Conn(context.Background())
		if err != nil {
			return err
		}
		defer conn.Close() // Returns it to the pool, once all are open.
		if _, err := conn.ExecContext(context.Background(), "SELECT count(*) FROM sqlite_schema"); err != nil {
			return err
		}
	}
	return nil
}

// preallocate gives a file as much of the reserve as fits. On a full filesystem, or one without fallocate, it does
// nothing.
func preallocate(path string, flags int) {
	const stepBytes = 128 << 10
	file, err := os.OpenFile(filepath.Clean(path), os.O_WRONLY|flags, 0o600)
	if err != nil {
		return
	}
	defer file.Close()
	for bytes := int64(reserveBytes); bytes > 0; bytes -= stepBytes {
		if unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, bytes) == nil {
			return
		}
	}
}

// Close closes the file. It keeps the log's space reserved if it can, since SQLite needs some even to read.
func (db *DB) Close() error {
	conns, err := db.orm.DB()
	if err != nil {
		return err
	}
	if err := conns.Close(); err != nil {
		return err
	}
	preallocate(db.path+reserveSuffix, os.O_CREATE)
	return nil
}

// write runs change as one transaction.
func (db *DB) write(change func(tx *gorm.DB) error) error {
	db.writing.Lock()
	defer db.writing.Unlock()
	db.writeBegan.Store(new(time.Now()))
	defer db.writeBegan.Store(nil)
	return db.explain(db.orm.Transaction(change))
}

// WriteStall returns how long the write that is running has taken so far, or 0 if there is none.
func (db *DB) WriteStall() time.Duration {
	if began := db.writeBegan.Load(); began != nil {
		return time.Since(*began)
	}
	return 0
}

// find returns the rows that query selects.
func find[Row any](db *DB, query *gorm.DB) ([]Row, error) {
	var rows []Row
	err := query.Find(&rows).Error
	return rows, db.explain(err)
}

// explain turns SQLite's errors into this package's.
func (db *DB) explain(err error) error {
	cause, ok := errors.AsType[sqlite3.Error](err)
	switch {
	case !ok:
		return err
	case cause.Code == sqlite3.ErrCorrupt || cause.Code == sqlite3.ErrNotADB:
		return db.Damaged(cause)
	case cause.Code == sqlite3.ErrFull || cause.SystemErrno == syscall.ENOSPC || cause.SystemErrno == syscall.EDQUOT:
		return fmt.Errorf("the inventory %s %w; free some space on its filesystem", db.path, ErrFull)
	case cause.ExtendedCode == sqlite3.ErrConstraintPrimaryKey || cause.ExtendedCode == sqlite3.ErrConstraintUnique:
		return fmt.Errorf("the inventory %w (%s)", ErrExists, cause.Error())
	default:
		return fmt.Errorf("the inventory %s cannot be used (%s); check the disk under it", db.path, cause.Error())
	}
}

// Damaged returns the error for a corrupt inventory, with the steps to recover. SQLite also reports corruption when a
// read fails with EIO, so the message says to check the disk first.
func (db *DB) Damaged(cause error) error {
	return fmt.Errorf("the inventory %s %w (%s). The volumes are safe in their pools. "+
		"If `dmesg` shows its disk failing, "+
		"fix that and restart; otherwise stop the server, move %s* aside, "+
		"start it again, run `stowage pool add` for each pool and then `stowage recover`, and make new tokens",
		db.path, ErrDamaged, cause.Error(), FileName)
}
