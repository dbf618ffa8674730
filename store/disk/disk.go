// Package disk owns a block volume's image.
package disk

// Disk is an open image.
type Disk struct{}
