//! The functions of floats that WebAssembly has no instruction for.

macro_rules! export {
    ($($name:ident = $function:ident($($argument:ident),+);)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: f64),+) -> f64 {
            libm::$function($($argument),+)
        }
    )*};
}

export! {
    float_acos = acos(x);
    float_asin = asin(x);
    float_atan = atan(x);
    float_atan2 = atan2(y, x);
    float_cbrt = cbrt(x);
    float_cos = cos(x);
    float_exp = exp(x);
    float_hypot = hypot(x, y);
    float_ln = log(x);
    float_log10 = log10(x);
    float_log2 = log2(x);
    float_pow = pow(x, y);
    float_remainder = fmod(x, y);
    float_sin = sin(x);
    float_tan = tan(x);
    float_tanh = tanh(x);
}
