package inventory

// Writer changes rows of pools, volumes, snapshots and nodes. Each call is one transaction, and is durable when it
// returns nil. [DB] implements it, and tests wrap it to inject failures.
type Writer interface {
	Save(rows Records) error
	Delete(rows Records) error
	Replace(pool string, rows Records) error
}
