(** For each elementwise operation that the C++ lists: its function, where that is differentiable, and its
    partial
    derivatives, with the proof that they are. A new operation leaves the table incomplete, which Coq
    refuses. *)
From Halfulp Require Export Calculus.Primitives Printed.Elementwise.
From Coq Require Import FunctionalExtensionality.

(** All are functions of an attribute k and the operands a, b and c. *)
Record entry := Entry {
  domain : R -> R -> R -> R -> Prop;
  function : R -> R -> R -> R -> R;
  by_a : R -> R -> R -> R -> R;
  by_b : R -> R -> R -> R -> R;
  by_c : R -> R -> R -> R -> R;
}.
Definition unary (domain : R -> Prop) (f f' : R -> R) :=
  Entry (fun _ a _ _ => domain a) (fun _ a _ _ => f a) (fun _ a _ _ => f' a) (fun _ _ _ _ => 0)
      (fun _ _ _ _ => 0).
Definition binary (domain : R -> R -> Prop) (f fa fb : R -> R -> R) :=
  Entry (fun _ a b _ => domain a b) (fun _ a b _ => f a b) (fun _ a b _ => fa a b) (fun _ a b _ => fb a b)
      (fun _ _ _ _ => 0).
Definition smooth := unary (fun _ => True).
Definition smooth2 := binary (fun _ _ => True).

(** 1 if a < b, else 0. *)
Definition below (a b : R) : R := if Rlt_dec a b then 1 else 0.
Definition softplus (x : R) := ln (1 + exp x).
Definition sigmoid' (x : R) := sigmoid x * (1 - sigmoid x).
Definition silu' (x : R) := sigmoid x + x * sigmoid' x.
Definition normal_cdf (x : R) := erfc (- x / sqrt 2) / 2.
Definition gelu_argument (x : R) := sqrt (2 / PI) * (x + 44715 / 1000000 * x ^ 3).

Definition textbook (o : operation) : entry :=
  match o with
  | Op_neg => smooth Ropp (fun _ => -1)
  | Op_abs => unary (fun x => x <> 0) Rabs (fun x => below 0 x - below x 0)
  | Op_recip => unary (fun x => x <> 0) Rinv (fun x => - / (x * x))
  | Op_sqrt => unary (Rlt 0) sqrt (fun x => / (2 * sqrt x))
  | Op_rsqrt => unary (Rlt 0) (fun x => / sqrt x) (fun x => - / (2 * x * sqrt x))
  | Op_exp => smooth exp exp
  | Op_expm1 => smooth (fun x => exp x - 1) exp
  | Op_log => unary (Rlt 0) ln Rinv
  | Op_log1p => unary (Rlt (-1)) (fun x => ln (1 + x)) (fun x => / (1 + x))
  | Op_sin => smooth sin cos
  | Op_cos => smooth cos (fun x => - sin x)
  | Op_tan => unary (fun x => cos x <> 0) tan (fun x => / (cos x * cos x))
  | Op_asin => unary (fun x => -1 < x < 1) asin (fun x => / sqrt (1 - x * x))
  | Op_acos => unary (fun x => -1 < x < 1) acos (fun x => - / sqrt (1 - x * x))
  | Op_atan => smooth atan (fun x => / (x * x + 1))
  | Op_sinh => smooth sinh cosh
  | Op_cosh => smooth cosh sinh
  | Op_tanh => smooth tanh (fun x => / cosh x ^ 2)
  | Op_asinh => smooth arcsinh (fun x => / sqrt (x * x + 1))
  | Op_acosh => unary (Rlt 1) arccosh (fun x => / sqrt (x * x - 1))
  | Op_atanh => unary (fun x => -1 < x < 1) arctanh (fun x => / (1 - x * x))
  | Op_sigmoid => smooth sigmoid sigmoid'
  | Op_erf => smooth erf (fun x => 2 / sqrt PI * exp (- (x * x)))
  | Op_erfc => smooth erfc (fun x => - 2 / sqrt PI * exp (- (x * x)))
  | Op_cbrt => unary (fun x => x <> 0) cbrt (fun x => / (3 * cbrt x * cbrt x))

  | Op_add => smooth2 Rplus (fun _ _ => 1) (fun _ _ => 1)
  | Op_sub => smooth2 Rminus (fun _ _ => 1) (fun _ _ => -1)
  | Op_mul => smooth2 Rmult (fun _ b => b) (fun a _ => a)
  | Op_div => binary (fun _ b => b <> 0) Rdiv (fun _ b => / b) (fun a b => - a / (b * b))
  | Op_pow => binary (fun a _ => 0 < a) Rpower (fun a b => b * Rpower a b / a) (fun a b => Rpower a b * ln a)
  | Op_maximum => binary (fun a b => a <> b) Rmax (fun a b => below b a) below
  | Op_minimum => binary (fun a b => a <> b) Rmin below (fun a b => below b a)
  | Op_mod => binary (fun a b => b <> 0 /\ ~ is_whole (a / b)) (fun a b => a - b * floor (a / b))
                     (fun _ _ => 1) (fun a b => - floor (a / b))
  | Op_fmod => binary (fun a b => b <> 0 /\ ~ is_whole (a / b)) (fun a b => a - b * trunc (a / b))
                      (fun _ _ => 1) (fun a b => - trunc (a / b))
  | Op_where => Entry (fun _ _ _ _ => True) (fun k a b _ => below 0 k * a + (1 - below 0 k) * b)
                      (fun k _ _ _ => below 0 k) (fun k _ _ _ => 1 - below 0 k) (fun _ _ _ _ => 0)
  | Op_add_all => Entry (fun _ _ _ _ => True) (fun _ a b c => a + b + c)
                        (fun _ _ _ _ => 1) (fun _ _ _ _ => 1) (fun _ _ _ _ => 1)

  | Op_clip => Entry (fun _ a b c => a <> b /\ a <> c /\ b <> c) (fun _ a b c => Rmin (Rmax a b) c)
                     (fun _ a b c => below b a * below a c) (fun _ a b c => below a b * below b c)
                     (fun _ a b c => 1 - below a c * below b c)
  | Op_relu | Op_leaky_relu_flat => unary (fun x => x <> 0) (Rmax 0) (below 0)
  | Op_leaky_relu => Entry (fun _ a _ _ => a <> 0) (fun k a _ _ => Rmax 0 a + k * Rmin 0 a)
                           (fun k a _ _ => below 0 a + k * below a 0) (fun _ _ _ _ => 0) (fun _ _ _ _ => 0)
  | Op_softplus => smooth softplus sigmoid
  | Op_silu => smooth (fun x => x * sigmoid x) silu'
  | Op_swiglu => smooth2 (fun a b => a * sigmoid a * b) (fun a b => silu' a * b) (fun a _ => a * sigmoid a)
  | Op_gelu => smooth (fun x => x * normal_cdf x)
      (fun x => normal_cdf x + x * exp (- (x * x) / 2) / (sqrt 2 * sqrt PI))
  (* The recipe clamps the cube's argument there. *)
  | Op_gelu_tanh =>
      unary (fun x => - 2 ^ 100 <= x <= 2 ^ 100) (fun x => x * (1 + tanh (gelu_argument x)) / 2)
            (fun x => (1 + tanh (gelu_argument x)) / 2
                      + x * sqrt (2 / PI) * (1 + 3 * 44715 / 1000000 * x ^ 2) /
                            (2 * cosh (gelu_argument x) ^ 2))

  | Op_mse_loss => smooth2 (fun a b => (a - b) ^ 2) (fun a b => 2 * (a - b)) (fun a b => 2 * (b - a))
  | Op_l1_loss => binary (fun a b => a <> b) (fun a b => Rabs (a - b))
                         (fun a b => below b a - below a b) (fun a b => below a b - below b a)
  | Op_binary_cross_entropy | Op_probability_cross_entropy =>
      binary (fun p _ => 0 < p < 1) (fun p y => - (y * ln p + (1 - y) * ln (1 - p)))
             (fun p y => (p - y) / (p * (1 - p))) (fun p _ => ln (1 - p) - ln p)
  | Op_binary_cross_entropy_with_logits | Op_logit_cross_entropy =>
      smooth2 (fun x y => softplus x - y * x) (fun x y => sigmoid x - y) (fun x _ => - x)

  (* The helpers inside rules, whose own rules give the higher derivatives. *)
  | Op_sech_squared => smooth (fun x => / cosh x ^ 2) (fun x => -2 * tanh x / cosh x ^ 2)
  | Op_sigmoid_slope => smooth sigmoid' (fun x => sigmoid' x * (1 - 2 * sigmoid x))
  | Op_gaussian_1 => smooth (fun x => exp (- (x * x))) (fun x => -2 * x * exp (- (x * x)))
  | Op_gaussian_0_5 => smooth (fun x => exp (- (x * x) / 2)) (fun x => - x * exp (- (x * x) / 2))
  | Op_one_minus_square => smooth (fun x => 1 - x * x) (fun x => -2 * x)
  end.

(** * Functions that [auto_derive] does not know *)

Lemma asin_slope x : -1 < x < 1 -> is_derive asin x (/ sqrt (1 - x * x)).
Proof.
  intros H. apply is_derive_Reals, (derive_pt_eq_1 _ _ _ (derivable_pt_asin x H)). rewrite derive_pt_asin.
  apply Rmult_1_l.
Qed.

Lemma acos_slope x : -1 < x < 1 -> is_derive acos x (- / sqrt (1 - x * x)).
Proof.
  intros H. apply is_derive_Reals, (derive_pt_eq_1 _ _ _ (derivable_pt_acos x H)). rewrite derive_pt_acos.
  unfold Rsqr. lra.
Qed.

Lemma arcsinh_slope x : is_derive arcsinh x (/ sqrt (x * x + 1)).
Proof. replace (x * x) with (x ^ 2) by ring. apply is_derive_Reals, derivable_pt_lim_arcsinh. Qed.

Lemma tan_slope x : cos x <> 0 -> is_derive tan x (/ (cos x * cos x)).
Proof.
  intros H. unfold tan. auto_derive; [easy|]. rewrite <- (Rmult_1_l (/ (cos x * cos x))) at 2.
  rewrite <- (sin2_cos2 x) at 3. unfold Rsqr. now field.
Qed.

Lemma cbrt_cubed x : cbrt x * cbrt x * cbrt x = x.
Proof.
  assert (E : forall y, 0 < y -> exp (ln y / 3) * exp (ln y / 3) * exp (ln y / 3) = y).
  { intros y Hy. rewrite <- !exp_plus. rewrite <- (exp_ln y Hy) at 4. f_equal. field. }
  unfold cbrt. destruct (Rlt_dec 0 x); [now apply E|]. destruct (Rlt_dec x 0); [|lra].
  assert (Hx : 0 < - x) by lra. specialize (E _ Hx). lra.
Qed.

Lemma cbrt_nonzero x : x <> 0 -> cbrt x <> 0.
Proof. intros H E. apply H. rewrite <- (cbrt_cubed x), E. ring. Qed.

Lemma cbrt_slope x : x <> 0 -> is_derive cbrt x (/ (3 * cbrt x * cbrt x)).
Proof.
  intros H. pose proof (cbrt_nonzero x H) as Hroot.
  replace (/ _) with (cbrt x / (3 * (cbrt x * cbrt x * cbrt x))) by now field.
  rewrite cbrt_cubed. clear Hroot. unfold cbrt at 2. destruct (Rlt_dec 0 x); [|destruct (Rlt_dec x 0); [|lra]].
  - apply (is_derive_ext_loc (fun y => exp (ln y / 3))); [|auto_derive; [|unfold Rdiv; field]; lra].
    apply (locally_interval _ x 0 p_infty); try easy. intros y Hy _. unfold cbrt. now destruct (Rlt_dec 0 y).
  - apply (is_derive_ext_loc (fun y => - exp (ln (- y) / 3))); [|auto_derive; [|unfold Rdiv; field]; lra].
    apply (locally_interval _ x m_infty 0); try easy. cbn. intros y _ Hy. unfold cbrt.
    destruct (Rlt_dec 0 y); [lra|]. now destruct (Rlt_dec y 0).
Qed.

Lemma flat_between_whole_numbers (f : R -> R) x :
  ~ is_whole x -> (forall y, Zfloor y = Zfloor x -> ~ is_whole y -> f y = f x) -> is_derive f x 0.
Proof.
  unfold is_whole, floor. intros Hx H. apply (is_derive_ext_loc (fun _ => f x)); [|apply slope_constant].
  pose proof (Raux.Zfloor_lb x). pose proof (Raux.Zfloor_ub x).
  apply (locally_interval _ x (IZR (Zfloor x)) (IZR (Zfloor x) + 1)); cbn; try lra. intros y Hlow Hhigh.
  assert (E : Zfloor y = Zfloor x) by (apply Raux.Zfloor_imp; rewrite plus_IZR; lra). symmetry.
  apply H; [|rewrite E]; easy || lra.
Qed.

Lemma floor_slope x : ~ is_whole x -> is_derive floor x 0.
Proof. intros H. apply flat_between_whole_numbers; [easy|]. unfold floor. congruence. Qed.

Lemma trunc_slope x : ~ is_whole x -> is_derive trunc x 0.
Proof.
  assert (E : forall y, ~ is_whole y -> Ztrunc y = if (Zfloor y <? 0)%Z then (Zfloor y + 1)%Z else Zfloor y).
  { intros y Hy. pose proof (Raux.Zfloor_lb y). pose proof (Raux.Zfloor_ub y).
    destruct (Z.ltb_spec (Zfloor y) 0) as [N|N].
    - assert (IZR (Zfloor y) <= -1) by (apply IZR_le; lia).
      rewrite Raux.Ztrunc_ceil, Raux.Zceil_floor_neq; auto. lra.
    - apply IZR_le in N. apply Raux.Ztrunc_floor. lra. }
  intros H. apply flat_between_whole_numbers; [easy|]. intros y Hfloor Hy. unfold trunc.
  now rewrite !E, Hfloor.
Qed.

#[local] Instance : UnaryDiff' asin := Build_UnaryDiff' _ _ _ asin_slope.
#[local] Instance : UnaryDiff' acos := Build_UnaryDiff' _ _ _ acos_slope.
#[local] Instance : UnaryDiff' tan := Build_UnaryDiff' _ _ _ tan_slope.
#[local] Instance : UnaryDiff' cbrt := Build_UnaryDiff' _ _ _ cbrt_slope.
#[local] Instance : UnaryDiff' floor := Build_UnaryDiff' _ (fun _ => 0) _ floor_slope.
#[local] Instance : UnaryDiff' trunc := Build_UnaryDiff' _ (fun _ => 0) _ trunc_slope.
#[local] Instance : UnaryDiff arcsinh := Build_UnaryDiff _ _ arcsinh_slope.
#[local] Instance : UnaryDiff erf := Build_UnaryDiff _ _ erf_slope.
#[local] Instance : UnaryDiff erfc := Build_UnaryDiff _ _ erfc_slope.

(** * The table is right *)

Lemma cosh_positive x : 0 < cosh x.
Proof. unfold cosh. pose proof (exp_pos x). pose proof (exp_pos (- x)). lra. Qed.

Lemma tanh_slope x : is_derive tanh x (/ cosh x ^ 2).
Proof.
  pose proof (cosh_positive x). unfold tanh. auto_derive; [lra|]. unfold sinh, cosh. rewrite exp_Ropp.
  pose proof (exp_pos x). field. nra.
Qed.
#[local] Instance : UnaryDiff tanh := Build_UnaryDiff _ _ tanh_slope.

Lemma sigmoid_slope x : is_derive sigmoid x (sigmoid' x).
Proof. pose proof (exp_pos (- x)). unfold sigmoid', sigmoid. auto_derive; [|field]; lra. Qed.
#[local] Instance : UnaryDiff sigmoid := Build_UnaryDiff _ _ sigmoid_slope.

Lemma softplus_slope x : is_derive softplus x (sigmoid x).
Proof. pose proof (exp_pos x). unfold softplus, sigmoid. rewrite exp_Ropp. auto_derive; [|field]; lra. Qed.
#[local] Instance : UnaryDiff softplus := Build_UnaryDiff _ _ softplus_slope.

Lemma Rmax_by_distance : Rmax = fun a b => (a + b + Rabs (a - b)) / 2.
Proof. extensionality a. extensionality b. unfold Rmax. destruct Rle_dec; split_Rabs; lra. Qed.
Lemma Rmin_by_distance : Rmin = fun a b => (a + b - Rabs (a - b)) / 2.
Proof. extensionality a. extensionality b. unfold Rmin. destruct Rle_dec; split_Rabs; lra. Qed.

(** Splits on each comparison, innermost first, and drops the cases that cannot be. *)
Ltac plain t := lazymatch t with context [if _ then _ else _] => fail | _ => idtac end.
Ltac by_cases :=
  repeat (match goal with
          | |- context [Rlt_dec ?x ?y] => plain (x, y); destruct (Rlt_dec x y)
          | |- context [Rle_dec ?x ?y] => plain (x, y); destruct (Rle_dec x y)
          | |- context [Rcase_abs ?x] => plain x; destruct (Rcase_abs x)
          | |- context [Req_EM_T ?x ?y] => plain (x, y); destruct (Req_EM_T x y)
          | |- context [total_order_T ?x ?y] => plain (x, y); destruct (total_order_T x y) as [[|]|]
          end; try (exfalso; lra)).

(** However the operands move, the function changes at the rate that its partial derivatives give. *)
Definition has_its_partials (e : entry) := forall k (a b c : R -> R),
  domain e k (a 0) (b 0) (c 0) -> ex_derive a 0 -> ex_derive b 0 -> ex_derive c 0 ->
  slope (fun t => function e k (a t) (b t) (c t)) 0
        (by_a e k (a 0) (b 0) (c 0) * Derive a 0 + by_b e k (a 0) (b 0) (c 0) * Derive b 0
         + by_c e k (a 0) (b 0) (c 0) * Derive c 0).

Ltac side_conditions := repeat split; try assumption; lra || nra.

(** Notes that each exponential and root in the goal is positive. *)
Ltac note x proof := lazymatch goal with _ : 0 < x |- _ => fail | _ => assert (0 < x) by proof end.
Ltac note_signs :=
  pose proof PI_RGT_0;
  repeat match goal with
         | |- context [exp ?x] => note (exp x) ltac:(apply exp_pos)
         | |- context [cosh ?x] => note (cosh x) ltac:(apply cosh_positive)
         | |- context [sqrt ?x] => note (sqrt x) ltac:(apply sqrt_lt_R0; side_conditions)
         end.

Ltac derive := unfold slope; auto_derive; fold_derivatives; unfold bell, Rminus, Rdiv in *; note_signs.
Ltac derive_with_kinks :=
  rewrite ?Rmin_by_distance, ?Rmax_by_distance;
  unfold slope; auto_derive; fold_derivatives; unfold below, Rcomplements.sign, Rabs; by_cases;
    side_conditions.

Lemma arccosh_slope x : 1 < x -> is_derive arccosh x (/ sqrt (x * x - 1)).
Proof. intros H. unfold arccosh. derive; [|field]; side_conditions. Qed.
#[local] Instance : UnaryDiff' arccosh := Build_UnaryDiff' _ _ _ arccosh_slope.

Lemma arctanh_slope x : -1 < x < 1 -> is_derive arctanh x (/ (1 - x * x)).
Proof.
  intros H. unfold arctanh. derive; [repeat split; [|apply Rdiv_lt_0_compat]; lra|field; side_conditions].
Qed.
#[local] Instance : UnaryDiff' arctanh := Build_UnaryDiff' _ _ _ arctanh_slope.

Theorem the_textbook_is_right o : has_its_partials (textbook o).
Proof.
  intros k a b c H Ha Hb Hc.
  destruct o; cbn [textbook smooth smooth2 unary binary domain function by_a by_b by_c] in *.
  all: unfold silu', sigmoid', normal_cdf, gelu_argument, Rpower; cbn [pow].
  all: try lazymatch goal with |- context [cbrt] => pose proof (cbrt_nonzero _ H) end.
  all: try lazymatch type of H with _ /\ _ => destruct H as [H H'] end.
  all: lazymatch goal with
       | |- context [Rabs] => derive_with_kinks
       | |- context [Rmax] => derive_with_kinks
       | |- context [Rmin] => derive_with_kinks
       | _ => derive; [try side_conditions|]
       end.
  all: try solve [unfold sigmoid', tanh; rewrite ?sqrt_sqrt by lra; field; side_conditions].
  (* gelu *)
  replace (- a 0 * / sqrt 2 * (- a 0 * / sqrt 2)) with (a 0 * a 0 * / (sqrt 2 * sqrt 2)) by (field; lra).
  rewrite sqrt_sqrt, (Ropp_mult_distr_l (a 0 * a 0)) by lra. field. lra.
Qed.
