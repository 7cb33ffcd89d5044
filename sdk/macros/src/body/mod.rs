//! Translates a function's body into a probe and a syntax tree.

mod advice;
mod call;
mod closure;
mod control;
mod expr;
mod macros;
mod pattern;
mod scope;

use std::collections::BTreeSet;
use std::fmt::Display;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::visit::Visit;
use syn::{
    Attribute, Block, Error, ExprClosure, FnArg, Item, Member, Pat, Signature, Stmt, Type,
    TypeReference, parse_quote,
};

use crate::{support, twin};
use closure::HostCapture;
use scope::Scope;

/// Where a function is, which decides how it could name itself.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Container {
    Kernel,
    Module,
    Inherent,
    Trait,
    /// It stands for a method of the standard library.
    Standard,
}

/// One piece of source, translated.
struct Translated {
    /// Rust of the same type. An expression is safe to use as any operand.
    probe: TokenStream,
    /// An expression that builds the syntax tree.
    tree: TokenStream,
}

/// The state of one function's translation.
struct Body {
    name: Ident,
    owner: Container,
    output: Type,
    /// Empty unless the function is a kernel.
    param_names: Vec<String>,
    scope: Scope,
    slots: Vec<Ident>,
    /// An expression for each `Fact`.
    facts: Vec<TokenStream>,
    /// The twins that the probe calls.
    twins: BTreeSet<Ident>,
    /// The constants of the free functions that it calls; see [`twin::forbid_cycles`].
    free_callees: Vec<TokenStream>,
    /// The items of each enclosing block but the outermost.
    items: Vec<TokenStream>,
    /// What the body reads of the host's, if it is that of a `device_closure!`.
    host: Option<Vec<HostCapture>>,
    errors: Vec<Error>,
}

/// An expression for the function's `Instance`, or for the errors that rule one out.
pub(crate) fn describe(signature: &Signature, block: &Block, owner: Container) -> TokenStream {
    let mut body = Body::new(signature.ident.clone(), owner, twin::output(signature));
    body.check_signature(signature);
    body.visit_block(block);
    if owner == Container::Kernel {
        body.param_names = signature.inputs.iter().enumerate().map(param_name).collect();
    }

    let inputs = signature.inputs.iter().enumerate();
    let (declarations, params): (Vec<_>, Vec<_>) =
        inputs.map(|(index, input)| body.parameter(index, input)).unzip();
    // The outermost items are declared once, where both the probe and the facts can see them.
    let (items, stmts): (Vec<_>, Vec<_>) =
        block.stmts.iter().cloned().partition(|stmt| matches!(stmt, Stmt::Item(_)));
    let Translated { probe, tree } = body.function_body(&Block { stmts, ..*block });

    let receiver = match signature.receiver().map(|receiver| &*receiver.ty) {
        Some(Type::Reference(reference)) if reference.mutability.is_some() => {
            quote!(__ms::Receiver::Mutable)
        }
        Some(Type::Reference(_)) => quote!(__ms::Receiver::Shared),
        Some(ty) => quote!(__ms::held_as::<#ty>()),
        None => quote!(__ms::Receiver::Value),
    };
    let output = &body.output;
    let probe = quote!(#(#declarations)* let _: #output = #probe;);
    body.instance(block.span(), &items, &params, &receiver, Translated { probe, tree })
}

/// What errors call a kernel's parameter. One that is a pattern is numbered, as in its documentation.
fn param_name((index, input): (usize, &FnArg)) -> String {
    match input {
        FnArg::Typed(typed) if let Pat::Ident(binding) = &*typed.pat => {
            binding.ident.unraw().to_string()
        }
        _ => format!("argument_{index}"),
    }
}

/// The host's places that a `device_closure!` reads, and an expression for the `Instance` of a
/// function that makes the closure from them.
///
/// That function's parameter is a list of pairs, `(a, (b, ()))`, whose type is in the slot
/// `captures`. The slot `host` has the type of the closure as the host compiles it.
pub(crate) fn describe_closure(
    closure: &ExprClosure,
    [captures, host]: [&Ident; 2],
) -> (Vec<TokenStream>, TokenStream) {
    let translate = |reserved| {
        let mut body = Body::new(format_ident!("closure"), Container::Kernel, parse_quote!(()));
        body.host = Some(Vec::new());
        body.scope.reserve(reserved);
        body.visit_expr_closure(closure);
        let translated = body.closure(closure);
        (body.host.take().unwrap_or_default(), body, translated)
    };
    // The captures take the first numbers, so a first pass counts them.
    let (places, body, Translated { probe, tree }) = translate(translate(0).0.len());
    let empty = (quote!(()), quote!(__ms::Pattern::Any));
    let (names, pattern) =
        places.iter().enumerate().rfold(empty, |(names, rest), (local, place)| {
            let name = &place.name;
            let first = quote!(__ms::Pattern::Bind {
                local: #local, by_ref: false, mutable: false, inner: &__ms::Pattern::Any
            });
            (quote!((#name, #names)), quote!(__ms::Pattern::Tuple("", &[#first, #rest])))
        });
    let inputs = Vec::from_iter((0..closure.inputs.len()).map(|n| format_ident!("__Input{n}")));
    let probe = quote! {
        fn __same_signature<#(#inputs,)* __Output>(
            _: __ms::Slot<impl Fn(#(#inputs),*) -> __Output>,
            _: impl Fn(#(#inputs),*) -> __Output,
        ) {}
        let #names = #captures.any();
        __same_signature(#host, #probe);
    };
    let (receiver, source) = (quote!(__ms::Receiver::Value), Translated { probe, tree });
    let instance = body.instance(closure.span(), &[], &[pattern], &receiver, source);
    (places.into_iter().map(|capture| capture.place).collect(), instance)
}

/// An expression for a `Member`.
pub(crate) fn member(member: &Member) -> TokenStream {
    match member {
        Member::Named(name) => {
            let name = name.unraw().to_string();
            quote!(__ms::Member::Name(#name))
        }
        Member::Unnamed(index) => {
            let index = index.index as usize;
            quote!(__ms::Member::Index(#index))
        }
    }
}

/// An expression for an `Expr` at `span`, given one of `Kind`'s variants.
fn node(span: Span, kind: TokenStream) -> TokenStream {
    let line = quote_spanned!(span=> ::core::line!());
    quote!(__ms::Expr { line: #line, kind: __ms::Kind::#kind })
}

/// An expression for an `Option`.
fn optional(value: Option<TokenStream>) -> TokenStream {
    value.map_or_else(|| quote!(__ms::None), |value| quote!(__ms::Some(#value)))
}

/// Whether a name starts as those of types, variants and constants do.
fn is_capitalised(name: &Ident) -> bool {
    name.unraw().to_string().trim_start_matches('_').starts_with(char::is_uppercase)
}

impl Translated {
    fn new(span: Span, probe: TokenStream, kind: TokenStream) -> Self {
        Self { probe: quote_spanned!(span=> (#probe)), tree: node(span, kind) }
    }

    /// Splits a part that the source may leave out, with its tree behind a reference.
    fn split(part: Option<Self>) -> (Option<TokenStream>, TokenStream) {
        let (probe, tree) = part.map(|Self { probe, tree }| (probe, quote!(&#tree))).unzip();
        (probe, optional(tree))
    }

    fn unzip(parts: impl IntoIterator<Item = Self>) -> (Vec<TokenStream>, Vec<TokenStream>) {
        parts.into_iter().map(|Self { probe, tree }| (probe, tree)).unzip()
    }
}

impl Body {
    fn new(name: Ident, owner: Container, output: Type) -> Self {
        Self {
            name,
            owner,
            output,
            param_names: Vec::new(),
            scope: Scope::default(),
            slots: Vec::new(),
            facts: Vec::new(),
            twins: BTreeSet::from([format_ident!("device_fn_call")]),
            free_callees: Vec::new(),
            items: Vec::new(),
            host: None,
            errors: Vec::new(),
        }
    }

    /// An expression for the `Instance`, given the statements of its probe and the tree of its body.
    fn instance(
        self,
        span: Span,
        items: &[Stmt],
        params: &[TokenStream],
        receiver: &TokenStream,
        Translated { probe, tree }: Translated,
    ) -> TokenStream {
        let Self {
            name, owner, param_names, scope, slots, facts, twins, free_callees, errors, ..
        } = self;
        let support = support();
        let acyclic =
            |callees| (owner == Container::Module).then(|| twin::forbid_cycles(&name, callees));
        if !errors.is_empty() {
            let acyclic = acyclic(&[]);
            let errors = errors.into_iter().map(Error::into_compile_error);
            return quote!({ #(#errors)* #acyclic #support::any() });
        }
        let acyclic = acyclic(&free_callees);
        let (name, locals) = (name.unraw().to_string(), scope.locals());
        let explanations = advice::for_missing(&twins);
        let is_standard = owner == Container::Standard;
        let file = quote_spanned!(span=> ::core::file!());
        quote!({
            use #support::{self as __ms, methods::*};
            #(#items)*
            #acyclic

            #explanations

            #(let #slots = __ms::Slot::NEW;)*
            if false {
                __ms::never();
                #probe
            }
            static __FUNCTION: __ms::Function = __ms::Function {
                name: #name,
                file: #file,
                is_standard: #is_standard,
                params: &[#(#params),*],
                param_names: &[#(#param_names),*],
                locals: #locals,
                body: #tree,
            };
            let (__receiver, __facts) = (#receiver, __ms::Vec::from([#(#facts),*]));
            unsafe { __ms::Instance::new(&__FUNCTION, __receiver, __facts) }
        })
    }

    /// A new slot, and the index of the fact that its method `read` gives.
    fn slot(&mut self, span: Span, read: &str) -> (Ident, usize) {
        let (slot, read) = (self.new_slot(span), Ident::new(read, span));
        let fact = self.fact(quote_spanned!(span=> #slot.#read()));
        (slot, fact)
    }

    fn new_slot(&mut self, span: Span) -> Ident {
        let slot = format_ident!("__slot{}", self.slots.len(), span = span);
        self.slots.push(slot.clone());
        slot
    }

    fn fact(&mut self, fact: TokenStream) -> usize {
        self.facts.push(fact);
        self.facts.len() - 1
    }

    /// The index of a fact that holds the value of a constant expression.
    fn constant(&mut self, value: &impl ToTokens) -> usize {
        self.scoped_fact(quote_spanned!(value.span()=> __ms::constant(&#value)))
    }

    /// The index of a fact whose expression can see the items of the enclosing blocks.
    fn scoped_fact(&mut self, fact: TokenStream) -> usize {
        let fact = self.items.iter().rfold(fact, |inner, items| quote!({ #items #inner }));
        self.fact(fact)
    }

    /// Records an error, and gives something to carry on with.
    fn refuse(&mut self, source: impl ToTokens, message: impl Display) -> Translated {
        self.errors.push(Error::new_spanned(source, message));
        Translated { probe: TokenStream::new(), tree: TokenStream::new() }
    }

    fn check_signature(&mut self, signature: &Signature) {
        if let Some(token) = signature.asyncness {
            self.refuse(token, "device code can't be `async`: await the launch on the host");
        }
        if let Some(token) = signature.unsafety {
            self.refuse(token, "device code can't be `unsafe`: remove the keyword");
        }
        if twin::has_impl_trait(&twin::output(signature)) {
            let message = "device code can't return `impl Trait`: name the type, or take a closure \
                           and call it";
            self.refuse(&signature.output, message);
        }
    }

    /// A parameter's declaration in the probe, and its pattern in the tree.
    fn parameter(&mut self, index: usize, input: &FnArg) -> (TokenStream, TokenStream) {
        let (pattern, ty): (Pat, _) = match input {
            FnArg::Typed(typed) => ((*typed.pat).clone(), &typed.ty),
            FnArg::Receiver(receiver) => {
                let mutability = receiver.mutability.filter(|_| receiver.reference.is_none());
                let name = scope::self_name();
                (parse_quote!(#mutability #name), &receiver.ty)
            }
        };
        let Translated { probe, tree } = self.irrefutable(&pattern);
        if twin::has_impl_trait(ty) {
            let slot = twin::type_slot(index);
            return (quote!(let #probe = #slot.any();), pattern::typed(tree, ty));
        }
        if self.owner == Container::Kernel {
            self.fact(quote_spanned!(ty.span()=> __ms::unless_dropped::<#ty>(__ms::Fact::Nothing)));
        }
        let tree = match &**ty {
            Type::Reference(TypeReference { mutability: Some(_), elem, .. }) => {
                let fact = self.fact(quote!(__ms::points_to::<#elem>()));
                quote!(__ms::Pattern::Coerced(&#tree, __ms::Some(#fact)))
            }
            _ => pattern::typed(tree, ty),
        };
        (quote!(let #probe: #ty = __ms::any();), tree)
    }
}

/// A span with the hygiene of the macro's own variables, whose errors point at `span`.
fn locate(span: Span) -> Span {
    Span::mixed_site().located_at(span)
}

/// Finds `#[cfg]`s, which the tree would not follow.
impl Visit<'_> for Body {
    fn visit_attribute(&mut self, attribute: &Attribute) {
        if attribute.path().is_ident("cfg") {
            self.refuse(attribute, "device code can't have `#[cfg]` inside it: use `if cfg!(..)`");
        }
    }

    fn visit_item(&mut self, _: &Item) {}
}
