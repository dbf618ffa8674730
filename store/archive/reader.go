package archive

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/bzip2"
	"compress/gzip"
	"errors"
	"io"
	"math"
	"strconv"
	"strings"
)

// Reader reads a tar archive in the POSIX, pax or GNU format, with all of GNU's formats for sparse files.
type Reader struct {
	in        *bufio.Reader
	remaining int64 // The unread data of the current member.
	padding   int64
}

// NewReader returns a reader for an archive, which may be compressed with gzip or bzip2.
func NewReader(in io.Reader) (*Reader, error) {
	const bufferBytes = 256 << 10
	buffered := bufio.NewReaderSize(in, bufferBytes)
	first, _ := buffered.Peek(blockBytes) // The first read reports any error.
	switch {
	case len(first) == blockBytes && hasChecksum((*block)(first)):
		return &Reader{in: buffered}, nil
	case bytes.HasPrefix(first, []byte("\x1f\x8b")):
		unpacked, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, invalidf("its gzip header is damaged: %w", err)
		}
		in = decompressor{unpacked}
	case bytes.HasPrefix(first, []byte("BZh")):
		in = decompressor{bzip2.NewReader(buffered)}
	default:
		return &Reader{in: buffered}, nil
	}
	return &Reader{in: bufio.NewReaderSize(in, bufferBytes)}, nil
}

// decompressor blames its errors on the source.
type decompressor struct{ io.Reader }

func (d decompressor) Read(p []byte) (int, error) {
	n, err := d.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = invalidf("it can't be decompressed: %w", err)
	}
	return n, err
}

// Read returns the data of the current member's extents, one after the other.
func (r *Reader) Read(p []byte) (int, error) {
	if r.remaining == 0 {
		return 0, io.EOF
	}
	n, err := r.in.Read(p[:min(int64(len(p)), r.remaining)])
	if r.remaining -= int64(n); r.remaining == 0 {
		return n, nil
	}
	return n, explainEnd(err)
}

// Next returns the next member. It returns io.EOF only after the archive's own end marker.
func (r *Reader) Next() (*Member, error) {
	records, headerBytes := map[string]string{}, int64(0)
	for {
		header, err := r.readHeader()
		if err != nil {
			return nil, err
		}
		kind := header[typeAt]
		if !strings.ContainsRune("xgLKV", rune(kind)) {
			return r.readMember(header, records)
		}
		sizeBytes, err := parseNumber(header.at(sizeField))
		if err != nil || sizeBytes < 0 || sizeBytes > maxHeaderBytes-headerBytes-blockBytes {
			return nil, invalidf("a member has over %d bytes of extended headers, or they are damaged", maxHeaderBytes)
		}
		headerBytes += blockBytes + sizeBytes
		data := make([]byte, sizeBytes)
		r.begin(sizeBytes)
		if _, err := io.ReadFull(r, data); err != nil {
			return nil, err
		}
		switch kind {
		case typeExtended:
			err = parseRecords(string(data), records)
		case typeLongName:
			records["path"] = cString(data)
		case typeLongLink:
			records["linkpath"] = cString(data)
		case typeGlobal, typeLabel: // These hold comments, such as git's commit ID.
		}
		if err != nil {
			return nil, err
		}
	}
}

func (r *Reader) begin(sizeBytes int64) { r.remaining, r.padding = sizeBytes, paddingOf(sizeBytes) }

func (r *Reader) readHeader() (*block, error) {
	for _, count := range []int64{r.remaining, r.padding} {
		if _, err := io.CopyN(io.Discard, r.in, count); err != nil {
			return nil, explainEnd(err)
		}
	}
	r.begin(0)
	header := new(block)
	if _, err := io.ReadFull(r.in, header[:]); err != nil {
		return nil, explainEnd(err)
	}
	switch {
	case *header == block{}:
		return nil, r.readEnd()
	case !hasChecksum(header):
		return nil, invalidf("it is not a tar archive, or one of its headers is damaged; " +
			"a compressed disk image must be unpacked first")
	}
	return header, nil
}

// readEnd reads the padding after the end marker, and so has a decompressor verify its checksum.
func (r *Reader) readEnd() error {
	const maxPaddingBytes = 16 << 20
	var padding block
	for range maxPaddingBytes / blockBytes {
		_, err := io.ReadFull(r.in, padding[:])
		switch {
		case padding != block{}:
			return invalidf("more data follows its end; join concatenated archives with `tar -A`")
		case errors.Is(err, ErrInvalid):
			return err
		case errors.Is(err, io.ErrUnexpectedEOF):
			return io.EOF
		case err != nil:
			return err
		}
	}
	return invalidf("over %d bytes of zeros follow its end", maxPaddingBytes)
}

func hasChecksum(header *block) bool {
	sum, err := parseNumber(header.at(checksumField))
	return err == nil && sum == header.checksum()
}

func cString(data []byte) string {
	text, _, _ := bytes.Cut(data, []byte{0})
	return string(text)
}

// parseNumber reads a field in octal, or in GNU's base 256, which is two's complement after a marker bit.
func parseNumber(data []byte) (int64, error) {
	if data[0]&0x80 == 0 {
		number, err := strconv.ParseUint(cmp.Or(strings.Trim(cString(data), " "), "0"), 8, 63)
		return int64(number), err
	}
	number := int64(int8(data[0]<<1) >> 1)
	for _, c := range data[1:] {
		if number > math.MaxInt64>>8 || number < math.MinInt64>>8 {
			return 0, strconv.ErrRange
		}
		number = number<<8 | int64(c)
	}
	return number, nil
}

// parseRecords adds the records of an extended header, each of which is "LENGTH KEY=VALUE\n".
func parseRecords(text string, records map[string]string) error {
	var oldMap []string
	for text != "" {
		digits, _, _ := strings.Cut(text, " ")
		length, err := strconv.Atoi(digits)
		if err != nil || length < len(digits)+len(" =\n") || length > len(text) || text[length-1] != '\n' {
			return invalidf("one of its extended headers is damaged")
		}
		key, value, _ := strings.Cut(text[len(digits)+1:length-1], "=")
		if text = text[length:]; key == sparseOffset || key == sparseLength {
			oldMap = append(oldMap, value)
		} else {
			records[key] = value
		}
	}
	if oldMap != nil {
		records[sparseMap] = strings.Join(oldMap, ",")
	}
	return nil
}
