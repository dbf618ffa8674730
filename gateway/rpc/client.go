package rpc

import (
	"encoding/binary"
	"fmt"
	"io"
)

// Exchange makes one call over a stream that no other call is using, and returns a reader of the results. The reply
// must be a single fragment.
func Exchange(stream io.ReadWriter, procedure Procedure, args []byte) (Reader, error) {
	w := beginRecord()
	WriteCall(&w, 1, procedure, &Cred{})
	w.Fixed(args)
	record := w.endRecord()
	defer record.Release()
	if _, err := stream.Write(record.B); err != nil {
		return Reader{}, err
	}
	var mark uint32
	if err := binary.Read(stream, binary.BigEndian, &mark); err != nil {
		return Reader{}, err
	}
	size := mark &^ lastFragment
	if mark&lastFragment == 0 || size > MaxRecordBytes {
		return Reader{}, fmt.Errorf("the reply has the unexpected record mark %#x", mark)
	}
	reply := make([]byte, size)
	if _, err := io.ReadFull(stream, reply); err != nil {
		return Reader{}, err
	}
	_, results, err := ReadReply(reply)
	return results, err
}
