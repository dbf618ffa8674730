// Package api holds the wire types and error codes of Stowage's REST API.
//
// This package and [stowage.dev/stowage/api/client] are Stowage's only stable Go API: later releases add to them,
// and do not remove or rename anything.
package api

// Prefix starts the path of every route but /healthz, /readyz, /metrics and /openapi.json.
const Prefix = "/api/v1"

// The default and the maximum number of items on a page of any list.
const (
	DefaultPageSize = 100
	MaxPageSize     = 1000
)

// Paging selects a page of a list.
type Paging struct {
	Limit  int    `query:"limit" minimum:"0" maximum:"1000" doc:"The number of items on the page. Default: 100."`
	Cursor string `query:"cursor" maxLength:"1024" doc:"The next_cursor of the previous page."`
	// WithTotal asks for [Page.Total], which may cost a pass over the whole list. Clients cannot set it.
	WithTotal bool `json:"-"`
}

// Size returns how many items the page may hold.
func (p Paging) Size() (int, error) {
	switch {
	case p.Limit == 0:
		return DefaultPageSize, nil
	case p.Limit < 0 || p.Limit > MaxPageSize:
		return 0, Errorf(CodeInvalid, "a page holds 1 to %d items, not %d; follow next_cursor for more", MaxPageSize,
			p.Limit).At("limit")
	}
	return p.Limit, nil
}

// BadCursor returns the error for a cursor that did not come from the list being read.
func BadCursor() *Error {
	return Errorf(CodeInvalid, "the cursor does not belong to this list; start again from the first page").At("cursor")
}

// Page is one page of a list.
type Page[T any] struct {
	Items      []T    `json:"items" nullable:"false"`
	NextCursor string `json:"next_cursor,omitempty" doc:"Absent on the last page."`
	// Total is the number of items on all pages together, if [Paging.WithTotal] asked for it.
	Total int `json:"-"`
}

// Info describes the appliance, and the caller as the appliance sees it.
type Info struct {
	Version       string `json:"version"`
	ID            string `json:"id" doc:"Identifies the appliance. It is stored in the data directory."`
	Host          string `json:"host" doc:"The name or address at which clients reach the volumes."`
	APIPort       int    `json:"api_port"`
	ISCSIPort     int    `json:"iscsi_port,omitempty" doc:"Absent if the listener is off."`
	NFSPort       int    `json:"nfs_port,omitempty" doc:"Absent if the listener is off."`
	SMBPort       int    `json:"smb_port,omitempty" doc:"Absent if the listener is off."`
	PublicURL     string `json:"public_url,omitempty" doc:"The API's URL for other hosts. Absent if it is on loopback."`
	CA            string `json:"ca,omitempty" doc:"The appliance's own CA certificate as PEM, if the API uses it."`
	ClientAddress string `json:"client_address" doc:"The caller's address."`
	Role          Role   `json:"role" doc:"The role of the caller's token."`
	// Addresses lets a node choose the one that is on its storage network.
	Addresses []string `json:"addresses,omitempty" doc:"All addresses on which iSCSI, NFS or SMB is served."`

	Scope string `json:"scope,omitempty" doc:"The label to which the caller's token is confined, as KEY=VALUE."`
	Quota *Quota `json:"quota,omitempty" doc:"The quota of the caller's token."`

	Failover *Failover `json:"failover,omitempty" doc:"Absent unless the server runs with --standby."`
}

// Progress reports how much of a copy is done.
type Progress struct {
	DoneBytes  int64 `json:"done_bytes"`
	TotalBytes int64 `json:"total_bytes" doc:"An estimate for a file volume."`
}
