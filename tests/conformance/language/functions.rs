use std::ops::{Add, AddAssign, Mul, Neg};

use millstream::lang::{Integer, Number};
use millstream::prelude::*;
use millstream_tests::library::{self, Complex, horner as evaluate};

use super::{each, pairs, stream};

#[derive(Clone, Copy)]
struct Vector {
    x: f32,
    y: f32,
}

#[device_fn]
impl Vector {
    fn splat(value: f32) -> Self {
        Self { x: value, y: value }
    }

    /// Has the name of a method of numbers.
    fn abs(&self) -> f32 {
        self.dot(*self).sqrt()
    }

    fn dot(self, other: Self) -> f32 {
        self.x * other.x + self.y * other.y
    }

    fn scale<T: Float>(&mut self, by: T) -> &mut Self {
        *self = by.to_f32() * *self;
        self
    }
}

impl Vector {
    #[device_fn]
    fn flipped(mut self) -> Vector {
        self.x = -self.x;
        self
    }
}

#[device_fn]
impl Add for Vector {
    type Output = Self;

    fn add(self, other: Self) -> Self::Output {
        Self { x: self.x + other.x, y: self.y + other.y }
    }
}

#[device_fn]
impl Mul<Vector> for f32 {
    type Output = Vector;

    fn mul(self, vector: Vector) -> Vector {
        Vector { x: self * vector.x, y: self * vector.y }
    }
}

#[device_fn]
impl AddAssign<&Vector> for Vector {
    fn add_assign(&mut self, other: &Vector) {
        *self = *self + *other;
    }
}

#[device_fn]
impl Neg for Vector {
    type Output = Self;

    fn neg(self) -> Self {
        -1.0 * self
    }
}

#[device_fn]
impl PartialEq for Vector {
    fn eq(&self, other: &Self) -> bool {
        self.abs() == other.abs()
    }
}

#[device_fn]
impl From<[f32; 2]> for Vector {
    fn from([x, y]: [f32; 2]) -> Self {
        Self { x, y }
    }
}

#[tokio::test]
async fn methods_and_operators_of_a_struct_are_called() {
    each!(|pair: [f32; 2]| -> [f32; 5] {
        let start: Vector = pair.into();
        let mut v = -start + 0.5 * Vector::splat(pair[0]);
        v += &Vector::from([1.0, 2.0]);
        v.scale(2.0f64).scale(f16::ONE).y += 1.0;
        let flags = f32::from(start == start.flipped()) + 2.0 * f32::from(v != start);
        [v.x.abs(), v.abs(), Vector::dot(v, start), Vector::splat(3.0).scale(v.y).x, flags]
    })
    .agrees_on(pairs(&[0.0, -1.5, 4.0]))
    .await;
}

#[tokio::test]
async fn functions_and_methods_come_from_another_crate() {
    each!(|[a, b]: [f64; 2]| -> [f64; 4] {
        let z = Complex::new(a, b) * Complex::new(b, 2.0);
        [
            z.re,
            z.norm_squared(),
            evaluate([1.0, -2.0, 0.5], a),
            library::horner::<f32, 1>([3.0], 1.0).into(),
        ]
    })
    .agrees_on(pairs(&[0.0, -1.5, 4.0]))
    .await;
}

#[device_fn]
trait Activation {
    const GAIN: f32;

    fn apply(x: f32) -> f32;

    fn twice(x: f32) -> f32 {
        Self::apply(Self::GAIN * Self::apply(x))
    }
}

struct Relu;
struct Shifted<A, const BY: i32>(A);

#[device_fn]
impl Activation for Relu {
    const GAIN: f32 = 2.0;

    fn apply(x: f32) -> f32 {
        x.max(0.0)
    }
}

#[device_fn]
impl<A: Activation, const BY: i32> Activation for Shifted<A, BY> {
    const GAIN: f32 = A::GAIN + 1.0;

    fn apply(x: f32) -> f32 {
        A::twice(x + BY as f32)
    }
}

#[tokio::test]
async fn a_kernel_is_generic_over_a_trait_of_the_user_s() {
    #[kernel]
    fn activate<A: Activation>(x: &mut [f32]) {
        let i = global_id().x;
        x[i] = A::twice(x[i]);
    }

    type Nested = Shifted<Shifted<Relu, -3>, 1>;
    let (stream, inputs) = (stream().await, [-1.0, 1.0, 5.0]);
    let mut x = stream.upload(inputs).await.unwrap();
    stream.launch(activate::<Relu>(&mut x).over(3));
    stream.launch(activate::<Nested>(&mut x).over(3));
    assert_eq!(stream.read(&x).await.unwrap(), inputs.map(Relu::twice).map(Nested::twice));
}

#[tokio::test]
async fn each_instance_of_a_generic_kernel_is_its_own() {
    #[kernel]
    fn window_sums<T, const N: usize>(x: &[T], #[out] sums: &mut [T])
    where
        T: Number,
    {
        let i = global_id().x;
        sums[i] = if N == 0 { T::MAX } else { x[i..i + N].iter().sum::<T>() + T::ONE };
    }

    #[kernel]
    fn reversed<T: Element>(x: &[T], y: &mut [T]) {
        let i = global_id().x;
        y[i] = if i < x.len() { x[x.len() - 1 - i] } else { T::ZERO };
    }

    let stream = stream().await;
    let (bytes, floats) =
        (stream.upload([1u8, 2, 4]).await.unwrap(), stream.upload([0.5, 2.0]).await.unwrap());
    let (mut a, mut b) = (stream.zeros(3).await.unwrap(), stream.zeros::<f64>(1).await.unwrap());
    stream.launch(window_sums::<_, 2>(&bytes, a.slice_mut(..2)).over(2));
    stream.launch(window_sums::<_, 0>(&bytes, a.slice_mut(2..)).over(1));
    stream.launch(window_sums::<_, 2>(&floats, &mut b).over(1));
    assert_eq!(stream.read(&a).await.unwrap(), [4, 7, 255]);
    assert_eq!(stream.read(&b).await.unwrap(), [3.5]);

    let pixels = stream.upload([[1u8, 2, 3], [4, 5, 6]]).await.unwrap();
    let mut flipped = stream.upload([[9; 3]; 3]).await.unwrap();
    stream.launch(reversed(&pixels, &mut flipped).over(3));
    assert_eq!(stream.read(&flipped).await.unwrap(), [[4, 5, 6], [1, 2, 3], [0; 3]]);
}

#[tokio::test]
async fn generic_functions_take_any_bounds() {
    #[device_fn]
    fn thrice<T: Copy + Add<Output = T>>(x: T) -> T {
        x + x + x
    }

    #[device_fn]
    const fn low_bits(x: u32) -> u32 {
        x & 7
    }

    #[device_fn]
    fn spread<T: Integer>(x: T, by: impl Float) -> T {
        (x << by.to_f32() as u32 | x).max(T::default())
    }

    #[device_fn]
    fn longer<'a, T>(a: &'a [T], b: &'a [T]) -> &'a [T] {
        if a.len() > b.len() { a } else { b }
    }

    each!(|n: u32| -> [u32; 3] {
        let values = [n, 5, 6];
        let picked = longer(&values[..n as usize], &values[1..]);
        [thrice(n) + thrice(0.5) as u32, spread(low_bits(n), 4.0f32), picked[0]]
    })
    .agrees_on(0..4)
    .await;
}
