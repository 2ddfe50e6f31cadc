package sa

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/goipoib/goipoib/internal/umad"
	"github.com/goipoib/goipoib/verbs"
)

// The masks are those of the kernel's IPoIB.
func TestRequestsOnTheWire(t *testing.T) {
	const (
		toSAHeader = "00000000 00000000 00000000 0000000000000000 00000000" // RMPP, SM_Key and record size
		mgidAndGID = "ff12401bffff000000000000000000fb fe800000000000000002c90300012345"
	)
	group := Group{
		Route: verbs.Route{GID: mdns, TrafficClass: 8, Rate: 3, SL: 5, FlowLabel: 0xABCDE, HopLimit: 7},
		PKey:  0xFFFF, QKey: 0x0B1B, MTU: 4, State: fullMember,
	}
	path := Path{Route: verbs.Route{GID: peer, TrafficClass: 8}, SourceGID: self, PKey: 0x8001}
	for want, q := range map[string]query{
		"01030202 00000000 0000000000000009 00380000 00000000" + toSAHeader + "00000000000173f7" +
			mgidAndGID + "00000b1b 0000 84 08 ffff 83 00 5abcde07 01": group.query(methodSet, byMGID|byPortGID|byPKey|byState|byParameters, self),
		"01030201 00000000 0000000000000009 00350000 00000000" + toSAHeader + "000000000000340c" +
			"0000000000000000 fe800000000000000002c90300010007 fe800000000000000002c90300012345 00000000 00000000 08 01 8001": path.query(),
	} {
		want = strings.ReplaceAll(want, " ", "")
		want += strings.Repeat("0", 2*umad.Size-len(want))
		if mad := q.encode(9); hex.EncodeToString(mad[:]) != want {
			t.Errorf("\n got %x\nwant %s", mad, want)
		}
	}
}

func tableReply(stride, length int) []byte {
	q := query{attribute: memberRecord, method: methodGetTable.response()}
	header := q.encode(1)
	mad := append(header[:memberRecord.offset], make([]byte, length)...)
	be.PutUint16(mad[44:], uint16(stride/8))
	return mad
}

func TestTables(t *testing.T) {
	for _, c := range []struct {
		stride, length, records int
		cut, whole              bool
	}{
		{stride: 0, length: 0, whole: true},
		{stride: 56, length: 0, whole: true},
		{stride: 56, length: 52, records: 1, whole: true},
		{stride: 56, length: 200, records: 3, cut: true, whole: true},
		{stride: 56, length: 500 * 56, records: 500, whole: true},
		{stride: 64, length: 128, records: 2, whole: true},
		{stride: 48, length: 96},
	} {
		q := query{attribute: memberRecord, method: methodGetTable}
		if r, whole := q.decode(tableReply(c.stride, c.length)); len(r.records) != c.records || r.cut != c.cut || whole != c.whole {
			t.Errorf("%+v: got %d records, cut %t, whole %t", c, len(r.records), r.cut, whole)
		}
	}
}

// FuzzReply requires that a datagram either end the waiting request or be counted, and never both.
func FuzzReply(f *testing.F) {
	queries := []query{
		{attribute: memberRecord, method: methodGetTable},
		{attribute: memberRecord, method: methodSet},
		{attribute: memberRecord, method: methodDelete},
		{attribute: pathRecord, method: methodGet},
		{attribute: portInfo, method: methodGet},
		{attribute: pkeyTable, method: methodGet},
	}
	for i, q := range queries {
		q.method = q.method.response()
		mad := q.encode(1)
		for _, length := range []int{0, headerSize, q.offset + q.size - 1, umad.Size} {
			f.Add(uint8(i), mad[:length])
		}
	}
	f.Add(uint8(0), tableReply(56, 200))
	f.Fuzz(func(t *testing.T, which uint8, mad []byte) {
		q := &queries[int(which)%len(queries)]
		waiting := &transaction{query: q, done: make(chan struct{})}
		e := newExchange(nil)
		e.lastID, e.pending[1] = 2, waiting
		e.deliver(&umad.Message{MAD: mad})

		counted := e.ignored.Short + e.ignored.Unsolicited + e.ignored.Duplicate
		if counted != uint64(len(e.pending)) {
			t.Fatalf("ignored %+v, and %d requests still wait", e.ignored, len(e.pending))
		}
		if counted > 0 {
			return
		}
		r := waiting.reply
		if r.status == 0 && q.method != methodGetTable && len(r.records) != 1 {
			t.Fatalf("a success with %d records", len(r.records))
		}
		for _, record := range r.records {
			if len(record) != q.size {
				t.Fatalf("a record of %d bytes", len(record))
			}
			switch q.attribute {
			case memberRecord:
				g := parseGroup(record)
				again := parseGroup(g.query(methodSet, 0, self).record)
				if again.LID = g.LID; again != g { // only the SA sets the MLID
					t.Fatalf("%+v came back as %+v", g, again)
				}
			case pathRecord:
				p := parsePath(record)
				if again := parsePath(p.query().record); again.GID != p.GID || again.SourceGID != p.SourceGID || again.PKey != p.PKey {
					t.Fatalf("%+v came back as %+v", p, again)
				}
			}
		}
	})
}
