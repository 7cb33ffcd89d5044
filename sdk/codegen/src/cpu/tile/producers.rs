//! Finds the maps that only make a product's second factor, such as those that decode weights.

use std::collections::HashMap;

use millstream_ir::tile::{Map, TileId, TileOp};
use millstream_ir::{Kernel, Region, Stmt};

/// A map whose tile is read only by one product, as its second factor, untransposed. The map would
/// give the same elements if it ran during that product.
#[derive(Clone, Copy, Debug)]
pub(super) struct Producer<'a> {
    pub(super) map: &'a Map,
    pub(super) product: &'a TileOp,
}

/// The kernel's [`Producer`]s, by the tile that each writes.
pub(super) fn of(kernel: &Kernel) -> HashMap<TileId, Producer<'_>> {
    let mut reads = vec![0; kernel.tiles.len()];
    kernel.walk(|stmt| stmt.tiles_read().into_iter().for_each(|tile| reads[tile.index()] += 1));
    let (mut producers, mut regions) = (HashMap::new(), Vec::<&Region>::from([&kernel.body]));
    let mut writes = vec![0; kernel.tiles.len()];
    while let Some(region) = regions.pop() {
        for (place, stmt) in region.iter().enumerate() {
            regions.extend(stmt.regions());
            written(stmt).into_iter().for_each(|tile| writes[tile.index()] += 1);
            let producer = stmt.tile_op().and_then(|op| producer(op, &region[..place]));
            producers.extend(producer.map(|producer| (producer.map.to, producer)));
        }
    }
    producers.retain(|tile, _| (writes[tile.index()], reads[tile.index()]) == (1, 1));
    producers
}

/// The map among `before` that writes the second factor of `product`, if what it reads stays as it is
/// until the product has ended, and no check comes between the two.
fn producer<'a>(product: &'a TileOp, before: &'a [Stmt]) -> Option<Producer<'a>> {
    let TileOp::Mma { to, b, .. } = *product else { return None };
    let mut changed = vec![to];
    for stmt in before.iter().rev().filter(|_| !b.transposed) {
        match (stmt, stmt.tile_op()) {
            (Stmt::Let(_, op), _) if op.is_pure() => {}
            (_, Some(TileOp::Load { to, .. })) => changed.push(*to),
            (_, Some(TileOp::Map(map))) if map.to == b.tile => {
                let mut is_stale = false;
                map.reads(|tile, _| is_stale |= changed.contains(&tile));
                return (!is_stale).then_some(Producer { map, product });
            }
            _ => break,
        }
    }
    None
}

fn written(stmt: &Stmt) -> Option<TileId> {
    stmt.tile_op()?.written()
}
