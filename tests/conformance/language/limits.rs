//! Source that rustc accepts, and that fails when the kernel is compiled.

#![allow(clippy::manual_swap, reason = "the spelling is under test")]

use millstream::prelude::*;

use super::each;

#[device_fn]
trait Advance {
    fn step(x: u32) -> u32;
}

struct Square;
struct Same;
struct Twice<S>(S);
struct Guarded<S>(S);

#[device_fn]
impl Advance for Square {
    fn step(x: u32) -> u32 {
        x.wrapping_mul(x) ^ 5
    }
}

#[device_fn]
impl Advance for Same {
    fn step(x: u32) -> u32 {
        x
    }
}

#[device_fn]
impl<S: Advance> Advance for Twice<S> {
    fn step(x: u32) -> u32 {
        S::step(S::step(x))
    }
}

#[device_fn]
impl<S: Advance> Advance for Guarded<S> {
    fn step(mut x: u32) -> u32 {
        while x > 9 {
            while x > 99 {
                x = S::step(x / 2);
            }
            x /= 2;
        }
        x
    }
}

type Times256<S> = Twice<Twice<Twice<Twice<Twice<Twice<Twice<Twice<S>>>>>>>>;
type TimesBillions<S> = Times256<Times256<Times256<Times256<S>>>>;
type Guarded4<S> = Guarded<Guarded<Guarded<Guarded<S>>>>;
type Guarded16<S> = Guarded4<Guarded4<Guarded4<Guarded4<S>>>>;

#[tokio::test]
async fn runaway_inlining_is_refused_with_the_limit() {
    each!(|x: u32| -> u32 { Times256::<Square>::step(x) }).agrees_on([3]).await;
    each!(|x: u32| -> u32 { TimesBillions::<Square>::step(x) })
        .fails(3, ErrorKind::Compile, "and the limit is")
        .await;
    each!(|x: u32| -> u32 { TimesBillions::<Same>::step(x) })
        .fails(3, ErrorKind::Compile, "expressions once its calls are inlined")
        .await;
    each!(|x: u32| -> u32 { Guarded16::<Guarded16<Guarded16<Guarded16<Same>>>>::step(x) })
        .fails(3, ErrorKind::Compile, "inside one another, and the limit is 200")
        .await;
}

#[tokio::test]
async fn methods_that_call_each_other_are_refused_at_the_call() {
    struct Count(u32);

    const LINE: u32 = line!() + 8;
    #[device_fn]
    impl Count {
        fn is_even(&self) -> bool {
            self.0 == 0 || Self(self.0 - 1).is_odd()
        }

        fn is_odd(&self) -> bool {
            self.0 != 0 && Self(self.0 - 1).is_even()
        }
    }

    let message = format!("use a loop at {}:{LINE}", file!());
    each!(|n: u32| -> u8 { Count(n).is_even().into() })
        .fails(4, ErrorKind::Compile, &message)
        .await;
}

#[tokio::test]
async fn arrays_past_the_limits_are_refused() {
    each!(|n: usize| -> u32 {
        let mut counts = [0; 5000];
        counts[n] = 1;
        counts[n / 2]
    })
    .fails(0, ErrorKind::Compile, "20000 bytes of arrays in each thread")
    .await;
}

#[tokio::test]
async fn host_code_that_rustc_can_t_see_is_never_passed_over() {
    #[derive(Clone, Copy)]
    struct Angle(u32);

    impl PartialEq for Angle {
        fn eq(&self, other: &Self) -> bool {
            self.0 % 360 == other.0 % 360
        }
    }

    impl std::ops::Add for Angle {
        type Output = Self;

        fn add(self, other: Self) -> Self {
            Self(self.0.wrapping_add(other.0).rem_euclid(360))
        }
    }

    fn min(a: u32, b: u32) -> u32 {
        a ^ b
    }

    each!(|n: u32| -> u8 { (Angle(n) == Angle(0)).into() })
        .fails(360, ErrorKind::Compile, "on its `impl PartialEq`")
        .await;
    each!(|n: u32| -> u32 { (Angle(n) + Angle(1)).0 })
        .fails(360, ErrorKind::Compile, "`#[device_fn]` on the `impl` of this operator")
        .await;
    each!(|n: u32| -> u32 { min(n, 1) }).fails(3, ErrorKind::Compile, "a host function").await;
}

#[tokio::test]
async fn large_temporaries_share_their_memory() {
    #[derive(Clone, Copy)]
    struct Square([[f32; 12]; 12]);

    #[device_fn]
    impl std::ops::Add for Square {
        type Output = Self;

        fn add(mut self, other: Self) -> Self {
            for i in 0..144 {
                self.0[i / 12][i % 12] += other.0[i % 12][i / 12];
            }
            self
        }
    }

    each!(|n: usize| -> [f32; 2] {
        let mut m = Square([[1.0; 12]; 12]);
        m.0[n][3] = 5.0;
        let first = m;
        for _ in 0..2 {
            m = m + m;
            m = m + m;
            m = m + first;
            m = m + m;
            m = m + m;
            m = m + m;
            m = m + m;
            m = m + m;
        }
        [m.0[3][n], m.0[n][n]]
    })
    .agrees_on([1, 3])
    .await;
    each!(|n: usize| -> [u32; 2] {
        let (mut a, mut b) = ([1u32; 1100], [2u32; 1100]);
        a[n] = 7;
        std::mem::swap(&mut a, &mut b);
        a[n] += 10;
        (a, b) = (b, a);
        let kept = a;
        a = b;
        b = kept;
        [a[9], b[9]]
    })
    .agrees_on([8, 9])
    .await;
}

#[tokio::test]
async fn a_chain_of_else_ifs_is_not_nested() {
    macro_rules! chain {
        ([] $($key:expr),*) => {
            each!(|n: u32| -> u32 { if n == 1000 { 1 } $(else if n == $key { 1000 / n })* else { 0 } })
        };
        ([$_:tt $($rest:tt)*] $($key:expr),*) => { chain!([$($rest)*] $(2 * $key, 2 * $key + 1),*) };
    }
    chain!([. . . . . . . .] 1).agrees_on([0, 256, 300, 511, 512, 1000]).await;
}
