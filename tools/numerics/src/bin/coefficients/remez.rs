//! Polynomials with the least maximum error, by Remez's exchange on a grid.

use millstream_numerics::Real;

const GRID: usize = 400;

/// What a polynomial should be at `t`, and by how much its error there is multiplied.
struct Point {
    t: Real,
    value: Real,
    weight: f64,
}

/// Fits `count` coefficients, lowest first, and gives them with their greatest weighted error.
///
/// `target` gives the value and the weight at a point. Each coefficient is rounded in turn, and the
/// later ones are fitted again so that they make up for it.
pub(crate) fn fit(
    [low, high]: [f64; 2],
    count: usize,
    target: fn(&Real) -> (Real, Real),
    round: fn(&Real) -> f64,
) -> (Vec<f64>, f64) {
    // The grid is denser towards its ends, as the error's extremes are, and never touches them.
    let point = |i: usize| {
        let angle = Real::pi() * (i as f64 + 0.5) / GRID as f64;
        let t = Real::from((low + high) / 2.0 - (high - low) / 2.0 * angle.cos().to_f64());
        let (value, weight) = target(&t);
        Point { t, value, weight: weight.to_f64().abs() }
    };
    let mut grid: Vec<Point> = (0..GRID).map(point).collect();
    let mut coefficients = Vec::new();
    for left in (1..=count).rev() {
        let lowest = round(&minimax(&grid, left)[0]);
        coefficients.push(lowest);
        for point in &mut grid {
            point.value = (&point.value - lowest) / &point.t;
            point.weight *= point.t.to_f64().abs();
        }
    }
    (coefficients, largest(&errors(&grid, &[])))
}

fn minimax(grid: &[Point], count: usize) -> Vec<Real> {
    let mut nodes: Vec<usize> = (0..=count).map(|i| i * (grid.len() - 1) / count).collect();
    loop {
        let (coefficients, level) = level(grid, &nodes);
        let errors = errors(grid, &coefficients);
        if largest(&errors) <= level * 1.001 {
            return coefficients;
        }
        nodes = extremes(&errors, level * (1.0 - 1e-12), count + 1);
    }
}

/// The polynomial whose weighted errors at `nodes` alternate in sign with one size, and that size.
fn level(grid: &[Point], nodes: &[usize]) -> (Vec<Real>, f64) {
    let row = |(i, &node): (usize, &usize)| {
        let Point { t, value, weight } = &grid[node];
        let powers = std::iter::successors(Some(Real::from(1.0)), |power| Some(power * t));
        let sign = Real::from(if i % 2 == 0 { 1.0 } else { -1.0 });
        powers.take(nodes.len() - 1).chain([sign / *weight, value.clone()]).collect()
    };
    // A node with next to no weight has a huge entry, which as an early pivot would swamp the rest.
    let mut order: Vec<(usize, &usize)> = nodes.iter().enumerate().collect();
    order.sort_by(|a, b| grid[*b.1].weight.total_cmp(&grid[*a.1].weight));
    let mut rows: Vec<Vec<Real>> = order.into_iter().map(row).collect();
    // The leading minors are Vandermonde determinants, so no pivot is zero.
    for i in 0..rows.len() {
        let pivot: Vec<Real> = rows[i].iter().map(|x| x / &rows[i][i]).collect();
        for row in &mut rows {
            let factor = row[i].clone();
            row.iter_mut().zip(&pivot).skip(i).for_each(|(x, p)| *x = &*x - p * &factor);
        }
        rows[i] = pivot;
    }
    let mut solution: Vec<Real> = rows.into_iter().filter_map(|mut row| row.pop()).collect();
    let level = solution.pop().expect("there are two nodes or more");
    (solution, level.to_f64().abs())
}

fn errors(grid: &[Point], coefficients: &[Real]) -> Vec<f64> {
    let error = |point: &Point| {
        let value = coefficients.iter().rfold(Real::from(0.0), |sum, c| sum * &point.t + c);
        (value - &point.value).to_f64() * point.weight
    };
    grid.iter().map(error).collect()
}

fn largest(errors: &[f64]) -> f64 {
    errors.iter().fold(0.0, |most, error| error.abs().max(most))
}

/// `count` peaks of alternating sign, none below `least`, and the highest among them.
fn extremes(errors: &[f64], least: f64, count: usize) -> Vec<usize> {
    let size = |i: usize| errors[i].abs();
    let mut peaks: Vec<usize> = Vec::new();
    for i in (0..errors.len()).filter(|&i| size(i) >= least) {
        match peaks.last_mut() {
            Some(last) if (errors[*last] < 0.0) == (errors[i] < 0.0) => {
                if size(i) > size(*last) {
                    *last = i;
                }
            }
            _ => peaks.push(i),
        }
    }
    assert!(peaks.len() >= count, "the error alternates at the previous nodes");
    while peaks.len() > count {
        let last = peaks.len() - 1;
        peaks.remove(if size(peaks[0]) < size(peaks[last]) { 0 } else { last });
    }
    peaks
}
