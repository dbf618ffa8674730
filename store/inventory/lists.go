package inventory

import (
	"database/sql"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"gorm.io/gorm"
)

// The errors of an invalid query.
var (
	ErrCursor = errors.New("the cursor is not of this list")
	ErrOrder  = errors.New("there is no such order")
)

// minIDPrefix is the number of digits from which a search matches the start of an ID.
const minIDPrefix = 8

// volumeOrders maps the name of an order to the column that comes before name and ID.
var volumeOrders = map[string]string{"name": "", "size": "size_bytes", "created": "created_nanos", "pool": "pool",
	"type": "type"}

// Paging selects a page. A cursor holds the sort key of the last row, so every page costs the same, and adding or
// removing rows does not shift the others.
type Paging struct {
	Cursor    string
	Size      int
	WithTotal bool // Also count the rows of all pages.
}

// Page is the IDs of some rows.
type Page struct {
	IDs        []string
	NextCursor string // Empty on the last page.
	Total      int    // Zero unless WithTotal asked for it.
}

// IDSet restricts a query to some IDs. Nil restricts nothing, and an empty set selects nothing.
type IDSet map[string]bool

// Has reports whether the set selects an ID.
func (s IDSet) Has(id string) bool { return s == nil || s[id] }

// restrict passes the set as one JSON object, because SQLite limits the number of a statement's variables.
func (s IDSet) restrict(query *gorm.DB, column string) *gorm.DB {
	if s == nil {
		return query
	}
	object, _ := json.Marshal(s) // It cannot fail on this type.
	return query.Where(column+" IN (SELECT key FROM json_each(?) WHERE value)", string(object))
}

// VolumeQuery selects volumes. An empty field selects all.
type VolumeQuery struct {
	Paging
	Among              IDSet
	Trashed            bool
	Pool, Type, Search string
	Order              string // name, size, created, pool or type; a leading minus reverses it.
}

// Volumes returns a page of volumes.
func (db *DB) Volumes(q VolumeQuery) (Page, error) {
	order, reversed := strings.CutPrefix(q.Order, "-")
	first, known := volumeOrders[order]
	if !known {
		return Page{}, ErrOrder
	}
	columns := []string{"name", "id"}
	if first != "" {
		columns = []string{first, "name", "id"}
	}
	query := db.orm.Model(&Volume{}).Where("trashed = ?", q.Trashed).Where(&Volume{Pool: q.Pool, Type: q.Type})
	query = q.Among.restrict(query, "id")
	if q.Search != "" {
		// The column holds the ID too, but a few letters would match many IDs by chance.
		query = query.Where("(instr(search, @text) > 0 AND "+
			"(instr(replace(search, id, ''), @text) > 0 OR (length(@text) >= @least AND instr(id, @text) = 1)))",
			sql.Named("text", q.Search), sql.Named("least", minIDPrefix))
	}
	return db.page(query, q.Paging, columns, reversed)
}

// SnapshotQuery selects snapshots. An empty field selects all.
type SnapshotQuery struct {
	Paging
	Among                 IDSet
	VolumeID, Name, Owner string
	NewestFirst           bool
}

// Snapshots returns a page of snapshots, in order of their creation.
func (db *DB) Snapshots(q SnapshotQuery) (Page, error) {
	query := db.orm.Model(&Snapshot{}).Where(&Snapshot{VolumeID: q.VolumeID, Name: q.Name})
	query = q.Among.restrict(query, "id")
	if q.Owner != "" {
		query = query.Where("json_extract(manifest, '$.settings.owner') = ?", q.Owner)
	}
	return db.page(query, q.Paging, []string{"created_nanos", "id"}, q.NewestFirst)
}

// position is a row's position in an order.
type position struct {
	Order string
	Key   []string // Numbers too: SQLite compares them as their column's type.
}

// page runs query in the order of columns, the last of which is the ID.
func (db *DB) page(query *gorm.DB, paging Paging, columns []string, reversed bool) (Page, error) {
	key := strings.Join(columns, ", ")
	order, beyond := key, ">"
	if reversed {
		order, beyond = strings.Join(columns, " DESC, ")+" DESC", "<"
	}
	var total int64
	if paging.WithTotal {
		if err := query.Session(&gorm.Session{}).Count(&total).Error; err != nil {
			return Page{}, db.explain(err)
		}
	}
	if paging.Cursor != "" {
		var after position
		text, err := base64.RawURLEncoding.DecodeString(paging.Cursor)
		if err != nil || json.Unmarshal(text, &after) != nil || after.Order != order || len(after.Key) != len(columns) {
			return Page{}, ErrCursor
		}
		query = query.Where(fmt.Sprintf("(%s) %s ?", key, beyond), after.Key)
	}
	// No value of these columns holds a space.
	var keys []string
	err := query.Order(order).Limit(paging.Size+1).Pluck(strings.Join(columns, " || ' ' || "), &keys).Error
	if err != nil {
		return Page{}, db.explain(err)
	}
	page := Page{Total: int(total)}
	if len(keys) > paging.Size {
		keys = keys[:paging.Size]
		text, err := json.Marshal(position{Order: order, Key: strings.Fields(keys[len(keys)-1])})
		if err != nil {
			return Page{}, err
		}
		page.NextCursor = base64.RawURLEncoding.EncodeToString(text)
	}
	for _, key := range keys {
		page.IDs = append(page.IDs, key[strings.LastIndexByte(key, ' ')+1:])
	}
	return page, nil
}
