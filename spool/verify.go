package spool

import (
	"context"

	"example.com/nbspd/feed"
	"example.com/nbspd/internal/report"
)

// Verify reads all that the spool holds now and checks its checksums.
func (s *Spool) Verify(ctx context.Context) (report.Verification, error) {
	var v report.Verification
	r, last := s.NewReader(feed.Position{}, nil), s.Newest().Seq
	defer r.Close()
	for r.Position().Seq < last {
		batch, err := r.Read()
		if err != nil {
			return v, err
		}
		if ctx.Err() != nil {
			return v, context.Cause(ctx)
		}
		if batch.Gap != nil && batch.Gap.Reason == feed.GapDamaged {
			v.Damaged = append(v.Damaged, *batch.Gap)
		}
		for i := range batch.Products {
			v.Products++
			v.Bytes += uint64(batch.Products[i].Size)
		}
	}
	return v, nil
}
