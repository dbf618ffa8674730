package restic

import (
	"bytes"
	"context"
	"encoding/json"
	"path/filepath"
	"strings"
)

// Source is a directory to back up.
type Source struct {
	// Dir appears in the snapshot under its base name, wherever it is.
	Dir  string
	Tags []string
	// Parent is the ID of a snapshot. restic does not read a file that has the same path, size and mtime there.
	// Without a parent it reads everything.
	Parent string
	// Progress, if not nil, receives the bytes that have been read or skipped, and their total so far.
	Progress func(doneBytes, totalBytes int64)
}

// Summary says what a backup cost.
type Summary struct {
	AddedBytes int64 // Before compression.
	ReadFiles  int64 // The files that restic read, because they were new or had changed.
	TotalBytes int64 // The length of all files, holes included.
}

// Backup saves a directory as a snapshot. After [ErrIncomplete], or any other error, a snapshot may exist all the same.
func (r *Repository) Backup(ctx context.Context, source Source) (Summary, error) {
	// Each snapshot of a volume gives its files new ctimes, and inode numbers are reused, so neither says anything.
	args := []string{"backup", "--json", "--ignore-inode", "--force"}
	if source.Parent != "" {
		args[len(args)-1] = "--parent=" + source.Parent
	}
	args = append(append(args, tagArgs(source.Tags)...), "--", filepath.Base(source.Dir))
	var summary Summary
	output := &lineWriter{each: func(line []byte) {
		switch message, _ := parseMessage(line); {
		case message.Type == "summary":
			summary = Summary{message.DataAdded, message.FilesNew + message.FilesChanged, message.BytesProcessed}
		case message.Type == "status" && source.Progress != nil:
			source.Progress(message.BytesDone, max(message.BytesDone, message.TotalBytes))
		}
	}}
	messages, err := r.run(ctx, command{args: args, dir: filepath.Dir(source.Dir), stdout: output, background: true})
	if err == nil && strings.Contains(messages, "can not obtain extended attribute") { // restic exits with 0.
		err = &Error{Command: "backup", Kind: ErrIncomplete, Output: summarize(messages)}
	}
	return summary, err
}

func tagArgs(tags []string) []string {
	var args []string
	for _, tag := range tags {
		args = append(args, "--tag="+tag)
	}
	return args
}

// message is a line of restic's JSON output.
type message struct {
	Type           string `json:"message_type"`
	BytesDone      int64  `json:"bytes_done"`
	TotalBytes     int64  `json:"total_bytes"`
	DataAdded      int64  `json:"data_added"`
	FilesNew       int64  `json:"files_new"`
	FilesChanged   int64  `json:"files_changed"`
	BytesProcessed int64  `json:"total_bytes_processed"`
	BytesRestored  int64  `json:"bytes_restored"`

	Message string `json:"message"`
	Item    string `json:"item"`
	Error   struct {
		Message string `json:"message"`
		Op      string // Version 0.14 prints the fields of Go's error instead of its text.
	} `json:"error"`
}

// parseMessage skips the control codes that version 0.14 puts before a line.
func parseMessage(line []byte) (m message, ok bool) {
	start := bytes.Index(line, []byte(`{"message_type"`))
	return m, start >= 0 && json.Unmarshal(line[start:], &m) == nil
}

// plainMessage turns an error that restic printed as JSON into text.
func plainMessage(line string) string {
	m, ok := parseMessage([]byte(line))
	switch {
	case !ok:
		return line
	case m.Message != "" || m.Error.Message != "":
		return strings.Join(strings.Fields(m.Message+m.Error.Message), " ")
	}
	return strings.TrimSpace("cannot read " + m.Item + " " + m.Error.Op)
}

// lineWriter passes each complete line to a function, and skips lines that are longer than keptBytes.
type lineWriter struct {
	each    func(line []byte)
	partial []byte
}

func (w *lineWriter) Write(data []byte) (int, error) {
	for line := range bytes.Lines(data) {
		if len(w.partial) <= keptBytes {
			w.partial = append(w.partial, line...)
		}
		if line[len(line)-1] == '\n' {
			w.each(w.partial)
			w.partial = w.partial[:0]
		}
	}
	return len(data), nil
}
