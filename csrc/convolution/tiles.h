// Where tiles lie, and fetching their pixels ahead of time. Included by cpu_kernel.h.

struct Tile {
  int64_t image, row, column;
};

DGM_INLINE Tile tile_at(const Problem& p, int64_t index) {
  const int64_t row = index / p.tiles_across;
  return {row / p.tiles_down, row % p.tiles_down, index % p.tiles_across};
}

DGM_INLINE void advance(const Problem& p, Tile& tile) {
  if (++tile.column < p.tiles_across) return;
  tile.column = 0;
  if (++tile.row < p.tiles_down) return;
  tile.row = 0;
  ++tile.image;
}

DGM_INLINE int64_t pixel_offset(const Images& images, int64_t image, int64_t y, int64_t x) {
  return (image * images.height + y) * images.row_stride() + x * images.column_stride();
}

// Asks for some channels of some tiles' pixels, spread evenly over `calls` calls. The transforms
// do too little arithmetic to hide their own cache misses, so the products do this for them.
struct TileFetcher {
  const Problem& p;
  Images images;
  int64_t side, down, across;  // a tile's pixels: `side` squared, this far past its corner
  Range tiles, channels;
  int64_t calls;
  Tile tile = tile_at(p, tiles.begin);
  int64_t rows = (tiles.end - tiles.begin) * side, rows_left = rows, row = 0, owed = 0;

  DGM_INLINE void operator()() {
    for (owed += rows; owed > 0 && rows_left > 0; owed -= calls, --rows_left) {
      const int64_t y = tile.row * side + down + row, left = tile.column * side + across;
      const float* pixel = images.data + pixel_offset(images, tile.image, y, left);
      for (int64_t x = 0; x < side; ++x, pixel += images.column_stride()) {
        for (int64_t c = channels.begin; c < channels.end; c += 16) prefetch(pixel + c);
      }
      if (++row == side) row = 0, advance(p, tile);
    }
  }
};

struct Fetchers {
  TileFetcher input, output, skip;

  DGM_INLINE void operator()() { input(), output(), skip(); }
};

// For the products of one group, which make `calls` calls: the input under `coming` tiles, and
// one group's channels of the output and the skip at `written` tiles.
template <typename Matrices>
DGM_INLINE Fetchers fetchers(const Problem& p, Range coming, Range written, int64_t group,
                             int64_t calls) {
  constexpr int kOverlap = Matrices::filter.cols - 1, kStep = Matrices::input.cols - kOverlap;
  constexpr int kSide = Matrices::output.rows;
  const int64_t down = kOverlap - p.margin.top, across = kOverlap - p.margin.left;
  const Range channels{p.shape.channels(group, 0).begin,
                       p.shape.channels(group, !p.shape.gated).end};
  Images skip = p.output;
  skip.data = const_cast<float*>(p.skip);
  const bool apart = p.skip && p.skip != p.output.data;
  return {{p, p.input, kStep, down, across, coming, {0, p.shape.inputs}, calls},
          {p, p.output, kSide, 0, 0, written, channels, calls},
          {p, skip, kSide, 0, 0, apart ? written : Range{}, channels, calls}};
}
