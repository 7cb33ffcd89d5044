//! Calls and constructors.
//!
//! What a path names is told from its spelling, by Rust's naming conventions. A wrong guess never
//! passes rustc's check of the probe.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{Expr, ExprCall, ExprMethodCall, ExprPath, ExprStruct, Path, PathArguments};

use super::{Body, Container, Translated, is_capitalised, member};
use crate::twin;

const NUMBERS: [&str; 15] = [
    "bool", "u8", "u16", "u32", "u64", "usize", "i8", "i16", "i32", "i64", "isize", "f16", "bf16",
    "f32", "f64",
];
const HEAP_TYPES: [&str; 9] =
    ["Vec", "Box", "String", "Rc", "Arc", "VecDeque", "HashMap", "HashSet", "BTreeMap"];
/// Functions of `core` that kernels have.
const STANDARD: [&str; 19] = [
    "swap",
    "replace",
    "take",
    "drop",
    "identity",
    "min",
    "min_by",
    "min_by_key",
    "max",
    "max_by",
    "max_by_key",
    "from_fn",
    "zip",
    "once",
    "empty",
    "repeat",
    "repeat_n",
    "repeat_with",
    "successors",
];
/// The most arguments of a call whose twin is checked against the real function.
const MOST_PAIRED: usize = 12;

pub(super) const NO_HEAP: &str =
    "device code has no heap: use an array, `shared()`, or a slice parameter";
const NO_RECURSION: &str = "device code can't be recursive, as every call is inlined: use a loop";

impl Body {
    pub(super) fn call(&mut self, call: &ExprCall) -> Translated {
        let mut function = &*call.func;
        while let Expr::Group(syn::ExprGroup { expr, .. }) = function {
            function = expr;
        }
        let Expr::Path(path) = function else { return self.apply(call) };
        if path.path.get_ident().is_some_and(|name| self.scope.find(name).is_some()) {
            return self.apply(call);
        }
        let (name, parent) = names(&path.path);
        let is = |names: &[&str], name: &Ident| names.iter().any(|other| name == other);
        if parent.is_some_and(|parent| is(&HEAP_TYPES, parent)) {
            return self.refuse(path, NO_HEAP);
        }
        if is_capitalised(name) {
            return self.tuple_constructor(call, path);
        }
        let associated = is_associated(path);
        if call.args.is_empty() && associated && name == "default" {
            return self.inferred_constant(call);
        }
        if call.args.is_empty() && is(&["size_of", "align_of"], name) {
            return self.constant_expr(call);
        }
        let own = match self.owner {
            Container::Module => path.path.segments.len() == 1,
            Container::Inherent => parent.is_some_and(|parent| parent == "Self"),
            Container::Kernel | Container::Trait | Container::Standard => false,
        };
        if own && *name == self.name {
            return self.refuse(path, NO_RECURSION);
        }

        let span = name.span();
        let (probes, trees) = self.exprs(&call.args);
        let twin = if associated { self.associated_twin(path) } else { self.free_twin(&path.path) };
        let is_conversion = associated && is(&["from", "into"], name);
        let (slot, fact) = self.slot(span, if is_conversion { "conversion" } else { "callee" });
        // The standard library's functions of numbers don't all have their twins' signatures.
        let is_standard = is_conversion
            || name == "try_from"
            || parent.is_some_and(|parent| is(&NUMBERS, parent) || holder(parent, name).is_some());
        let twin = if is_standard || probes.len() > MOST_PAIRED {
            twin
        } else {
            let (pair, method) =
                (self.new_slot(span), format_ident!("pair{}", probes.len(), span = span));
            self.facts[fact] = quote_spanned!(span=> #slot.callee_of(#pair));
            quote_spanned!(span=> #pair.#method(#twin, #path))
        };
        let probe = quote_spanned!(span=> #slot.called(#twin(#(#probes),*)));
        Translated::new(span, probe, quote!(Call(#fact, &[#(#trees),*])))
    }

    pub(super) fn method_call(&mut self, call: &ExprMethodCall) -> Translated {
        let on_self = matches!(&*call.receiver, Expr::Path(path) if path.path.is_ident("self"));
        if self.owner == Container::Inherent && on_self && call.method == self.name {
            return self.refuse(&call.method, NO_RECURSION);
        }
        if ["to_vec", "to_string", "collect"].iter().any(|name| call.method == name) {
            return self.refuse(&call.method, NO_HEAP);
        }
        let (span, turbofish) = (call.method.span(), &call.turbofish);
        if let Some(Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(text), .. })) = call.args.first()
            && call.method == "expect"
        {
            let text = text.value().replace('{', "{{").replace('}', "}}");
            return self.unwrap_or(&call.receiver, span, |_| quote_spanned!(span=> panic!(#text)));
        }
        let Translated { probe, tree } = self.expr(&call.receiver);
        let (probes, trees) = match call.method == "map" {
            true => Translated::unzip(call.args.iter().map(|argument| self.mapper(argument))),
            false => self.exprs(&call.args),
        };
        let twin = self.twin(&call.method);
        let (slot, fact) =
            self.slot(span, if call.method == "into" { "conversion" } else { "method" });
        let probe = quote_spanned!(span=> #slot.called(#probe.#twin #turbofish(#(#probes),*)));
        Translated::new(span, probe, quote!(Method(#fact, &#tree, &[#(#trees),*])))
    }

    fn twin(&mut self, name: &Ident) -> Ident {
        let mut twin = twin::name(name);
        twin.set_span(Span::call_site());
        self.twins.insert(twin);
        twin::name(name)
    }

    /// The twin of `Type::function`.
    pub(super) fn associated_twin(&mut self, path: &ExprPath) -> TokenStream {
        let (name, parent) = names(&path.path);
        let twin = self.twin(name);
        if let Some(holder) = parent.and_then(|parent| holder(parent, name)) {
            let ty = path.qself.as_ref().map_or_else(|| quote!(_), |q| q.ty.to_token_stream());
            return quote!(<#ty as __ms::#holder>::#twin);
        }
        let mut path = path.clone();
        path.path.segments.last_mut().expect("a path has a segment").ident = twin;
        path.into_token_stream()
    }

    fn free_twin(&mut self, path: &Path) -> TokenStream {
        let last = path.segments.last().expect("a path has a segment");
        let (span, arguments) = (last.ident.span(), &last.arguments);
        if self.items.is_empty() {
            self.free_callees.push(member_of_enum(path, "HostFunction", &twin::acyclic(span)));
        }
        member_of_enum(path, "HostFunction", &quote_spanned!(span=> device_fn_call #arguments))
    }

    fn tuple_constructor(&mut self, call: &ExprCall, path: &ExprPath) -> Translated {
        let (probes, trees) = self.exprs(&call.args);
        let (name, parent) = names(&path.path);
        let probe = quote!(#path(#(#probes),*));
        let is_of = |standard: &str| parent.is_none_or(|parent| parent == standard);
        if let [tree] = &trees[..]
            && name == "Some"
            && is_of("Option")
        {
            return Translated::new(name.span(), probe, quote!(Some(&#tree)));
        }
        if let [tree] = &trees[..]
            && (name == "Ok" || name == "Err")
            && is_of("Result")
        {
            let is_ok = name == "Ok";
            let probe = quote!(__ms::is_result(#probe));
            return Translated::new(name.span(), probe, quote!(Result(#is_ok, &#tree)));
        }
        if let [tree] = &trees[..]
            && name == "Reverse"
            && is_of("cmp")
        {
            let (span, (slot, fact)) = (name.span(), self.slot(name.span(), "reverse"));
            let probe = quote_spanned!(span=> #slot.tie(match (#probe) { __value @ #path { .. } => __value }));
            return Translated::new(span, probe, quote!(Call(#fact, &[#tree])));
        }
        let fields = trees.iter().enumerate().map(|(index, tree)| {
            let member = member(&index.into());
            quote!((#member, #tree))
        });
        self.constructor(&path.path, probe, &quote!(&[#(#fields),*]), &quote!(__ms::None))
    }

    pub(super) fn struct_literal(&mut self, literal: &ExprStruct) -> Translated {
        let (probes, trees) = self.exprs(literal.fields.iter().map(|field| &field.expr));
        let (rest, base) = Translated::split(literal.rest.as_ref().map(|rest| self.expr(rest)));
        let names = literal.fields.iter().map(|field| &field.member);
        let members = names.clone().map(member);
        let (path, dots) = (&literal.path, literal.dot2_token);
        let probe = quote!(#path { #(#names: #probes,)* #dots #rest });
        self.constructor(path, probe, &quote!(&[#((#members, #trees)),*]), &base)
    }

    fn constructor(
        &mut self,
        path: &Path,
        probe: TokenStream,
        fields: &TokenStream,
        base: &TokenStream,
    ) -> Translated {
        let (name, parent) = names(path);
        let span = name.span();
        if parent.is_some_and(is_capitalised) {
            let ((slot, fact), name) = (self.slot(span, "ty"), name.unraw().to_string());
            // The pattern is an error if this is really a function.
            let probe = quote_spanned!(span=> #slot.tie(match (#probe) {
                __value @ #path { .. } => __value,
                __value => __value,
            }));
            return Translated::new(span, probe, quote!(Variant(#fact, #name, #fields)));
        }
        // The pattern is refutable, and so an error, if this is really a variant.
        let probe = quote_spanned!(span=> match (#probe) { __value @ #path { .. } => __value });
        let (slot, _) = self.slot(span, "made");
        let probe = quote_spanned!(span=> #slot.tie(#probe));
        Translated::new(span, probe, quote!(Struct(#fields, #base)))
    }
}

/// The trait that has the twins of a standard trait's methods.
fn holder(standard: &Ident, method: &Ident) -> Option<TokenStream> {
    match standard.to_string().as_str() {
        "Float" if ["min", "max", "clamp"].iter().any(|name| method == name) => {
            Some(quote!(FloatOrder))
        }
        "Float" => Some(quote!(NumberMethods)),
        "Ord" if method == "cmp" => Some(quote!(Comparison)),
        "Ord" => Some(quote!(OrdMethods)),
        "PartialOrd" => Some(quote!(PartialComparison)),
        "From" | "Into" => Some(quote!(Conversions)),
        _ => None,
    }
}

/// Whether a path names a function of a type or trait.
pub(super) fn is_associated(path: &ExprPath) -> bool {
    let is_type = |name: &Ident| is_capitalised(name) || NUMBERS.iter().any(|other| name == other);
    path.qself.is_some() || names(&path.path).1.is_some_and(is_type)
}

/// The last name in a path, and the one before it.
pub(super) fn names(path: &Path) -> (&Ident, Option<&Ident>) {
    let mut names = path.segments.iter().rev().map(|segment| &segment.ident);
    (names.next().expect("a path has a segment"), names.next())
}

/// A member of a free function's enum. The `use` hides the fallback only if there is such an enum.
pub(super) fn member_of_enum(
    function: &Path,
    fallback: &str,
    member: &impl ToTokens,
) -> TokenStream {
    let mut path = function.clone();
    let last = path.segments.last_mut().expect("a path has a segment");
    last.arguments = PathArguments::None;
    let span = last.ident.span();
    let (name, module) = names(function);
    let fallback = match (module.map(Ident::to_string).as_deref(), &*name.to_string()) {
        (Some("iter"), "from_fn") => format_ident!("iter_from_fn", span = span),
        (Some("array"), "repeat") => format_ident!("array_repeat", span = span),
        (_, text) if STANDARD.contains(&text) => name.clone(),
        _ => format_ident!("{fallback}"),
    };
    quote_spanned!(span=> ({
        type __Callee = __ms::fallback::#fallback;
        {
            use #path as __Callee;
            __Callee::#member
        }
    }))
}
