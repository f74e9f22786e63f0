(** The recorded gradient is the computed one. [apply] is any function whatever, so with bit patterns for [V]
    this is equality of bits. *)
From Halfulp Require Export Model.Masking.

Lemma Forall2_weaken {A B} (P Q : A -> B -> Prop) a b :
  (forall x y, P x y -> Q x y) -> Forall2 P a b -> Forall2 Q a b.
Proof. induction 2; auto. Qed.

Lemma Forall2_nth {A B} (P : A -> B -> Prop) a b x y :
  P x y -> Forall2 P a b -> forall k, P (nth k a x) (nth k b y).
Proof. induction 2; intros [|k]; cbn; auto. Qed.

Lemma Forall2_maps {A B C} (P : B -> C -> Prop) f h (l : list A) :
  (forall x, In x l -> P (f x) (h x)) -> Forall2 P (map f l) (map h l).
Proof. induction l; cbn; auto 6. Qed.

Section Closure.
  Context {op V : Type} (book : rulebook op) (absent : V) (apply : op -> list V -> V).

  Definition grows (tape later : graph op) :=
    (exists more, later = tape ++ more) /\ (well_formed tape -> well_formed later).

  Definition denotes (tape : graph op) (id : nat) (v : V) :=
    id < length tape /\ value absent apply tape id = v.
  Let denote tape := Forall2 (denotes tape).
  Let denote_terms tape :=
    Forall2 (fun (a : nat * nat) (b : nat * V) => fst a = fst b /\ denotes tape (snd a) (snd b)).

  Lemma grows_refl tape : grows tape tape.
  Proof. split; [exists []; now rewrite app_nil_r|easy]. Qed.

  Lemma grows_trans {a b c} : grows a b -> grows b c -> grows a c.
  Proof. intros [[x ->] ?] [[y ->] ?]. split; [exists (x ++ y); now rewrite app_assoc|auto]. Qed.

  Lemma denotes_later {tape later} : grows tape later -> forall id v, denotes tape id v -> denotes later id v.
  Proof.
    intros [[more ->] _] id v [H <-]. split; [rewrite app_length; lia|now apply appending_changes_no_value].
  Qed.

  Lemma denote_later {tape later} ids vs : grows tape later -> denote tape ids vs -> denote later ids vs.
  Proof. intros H. apply Forall2_weaken, denotes_later, H. Qed.

  Lemma denote_terms_later {tape later} a b :
    grows tape later -> denote_terms tape a b -> denote_terms later a b.
  Proof. intros H. apply Forall2_weaken. intros x y []. split; [easy|now apply (denotes_later H)]. Qed.

  Lemma denote_values tape ids vs : denote tape ids vs -> map (value absent apply tape) ids = vs.
  Proof. induction 1 as [|? ? ? ? []]; cbn [map]; congruence. Qed.

  Lemma denote_terms_of tape i a b : denote_terms tape a b -> denote tape (terms i a) (terms i b).
  Proof.
    induction 1 as [|[j x] [k y] a b [E H] _ IH]; [constructor|]. cbn in E, H. rewrite !terms_cons, E.
    destruct (k =? i); [now constructor|easy].
  Qed.

  (** A recording call extends the tape, and what it returns is related by [R] to what computing returns. *)
  Let records {A B} (R : graph op -> A -> B -> Prop) tape (recorded : graph op * A) (computed : B) :=
    grows tape (fst recorded) /\ R (fst recorded) (snd recorded) computed.

  Lemma append_records tape o ids vs :
    denote tape ids vs -> records denotes tape (append tape o ids) (apply o vs).
  Proof.
    intros H. repeat split; cbn [append fst snd].
    - eauto.
    - intros Hg. apply well_formed_snoc; [easy|]. cbn. induction H as [|? ? ? ? []]; [easy|].
      intros j [<-|]; auto.
    - rewrite app_length. cbn. lia.
    - rewrite value_snoc. unfold compute. cbn [code operands]. f_equal. now apply denote_values.
  Qed.

  Lemma fetch_denotes tape c v args vs made ws r :
    denotes tape c v -> denote tape args vs -> denote tape made ws ->
    denotes tape (fetch c args made r) (fetch v vs ws r).
  Proof. intros. destruct r; cbn; [easy|..]; now apply Forall2_nth. Qed.

  Lemma steps_record c v args vs todo : forall tape made ws,
    denotes tape c v -> denote tape args vs -> denote tape made ws ->
    records denote tape (record_steps tape c args made todo) (run_steps apply v vs ws todo).
  Proof.
    induction todo as [|[o refs] rest IH]; intros tape made ws Hc Hargs Hmade;
      [split; auto using grows_refl|].
    cbn [record_steps run_steps].
    destruct (append_records tape o (map (fetch c args made) refs) (map (fetch v vs ws) refs)) as [G H].
    { apply Forall2_maps. auto using fetch_denotes. }
    destruct (append _ _ _) as [later id]. cbn in G, H.
    edestruct (IH later (made ++ [id])) as [G' H']; [| | |split; [apply (grows_trans G G')|apply H']];
      eauto using denotes_later, denote_later.
    apply Forall2_app; [now apply (denote_later _ _ G)|auto].
  Qed.

  Lemma shares_record c v args vs todo : forall tape, denotes tape c v -> denote tape args vs ->
    records denote_terms tape (record_shares tape c args todo)
            (map (fun e => (fst e, run_rule apply (snd e) v vs)) todo).
  Proof.
    induction todo as [|[j p] rest IH]; intros tape Hc Hargs; [split; [apply grows_refl|constructor]|].
    cbn [record_shares map].
    destruct (steps_record c v args vs (steps p) tape [] [] Hc Hargs (Forall2_nil _)) as [G H].
    destruct (record_steps _ _ _ _ _) as [later made]. cbn in G, H.
    apply (denotes_later G) in Hc. apply (denote_later _ _ G) in Hargs.
    destruct (IH later Hc Hargs) as [G' H'].
    destruct (record_shares _ _ _ _) as [last others]. split; [apply (grows_trans G G')|].
    constructor; [|easy]. split; [easy|]. now apply (denotes_later G'), fetch_denotes.
  Qed.

  Lemma total_records tape n ts vs :
    denote tape ts vs -> records denotes tape (record_total book tape n ts) (total book apply n vs).
  Proof.
    intros H. pose proof (append_records tape (add_all book (code n)) _ _ H).
    destruct H as [|? ? ? ? ? [|]]; try easy. split; auto using grows_refl.
  Qed.

  Lemma sweep_records wanted g : well_formed g -> forall count tape pending computed,
    grows g tape -> denote_terms tape pending computed ->
    records denote_terms tape (record_from book wanted g tape count pending)
            (scan_from book apply wanted g (value absent apply g) count computed).
  Proof.
    intros Hg. induction count as [|i IH]; intros tape pending computed G0 Hpending.
    { split; [apply grows_refl|constructor]. }
    cbn [record_from scan_from]. destruct (nth_error g i) as [n|] eqn:Hn; [|auto].
    pose proof (denote_terms_of _ i _ _ Hpending) as Hterms.
    destruct (total_records tape n _ _ Hterms) as [G1 Hc]. destruct Hterms as [|t v ts vs _ _]; [auto|].
    destruct (record_total _ _ _ _) as [tape1 c]. set (sum := total _ _ _ _) in *. cbn in G1, Hc.
    destruct (shares_record c sum (operands n) (map (value absent apply g) (operands n))
                            (wanted_edges book wanted n) tape1 Hc) as [G2 Hshares].
    { apply (denote_later _ _ (grows_trans G0 G1)). rewrite <- (map_id (operands n)) at 1. apply Forall2_maps.
      rewrite <- (operands_of_node Hn). intros j Hj. split; [|easy].
      pose proof (Hg _ _ Hj). apply operands_of_inside in Hj. lia. }
    destruct (record_shares _ _ _ _) as [tape2 arrived]. cbn in G2, Hshares.
    pose proof (grows_trans G1 G2) as G12.
    destruct (IH tape2 (pending ++ arrived)
          (computed ++ shares book apply wanted (value absent apply g) n sum))
      as [G3 Hreached]; [apply (grows_trans G0 G12)|apply Forall2_app;
          [now apply (denote_terms_later _ _ G12)|easy]|].
    destruct (record_from _ _ _ _ _ _) as [tape3 reached]. split; [apply (grows_trans G12 G3)|].
    constructor; [|easy]. split; [easy|]. now apply (denotes_later (grows_trans G2 G3)).
  Qed.

  Lemma results_record other g reached computed wrt : forall tape, denote_terms tape reached computed ->
    records denote tape (record_results book other g tape reached wrt)
        (map (gradient book apply other g computed) wrt).
  Proof.
    induction wrt as [|w rest IH]; intros tape Hreached; [split; [apply grows_refl|constructor]|].
    cbn [record_results map]. set (first := match terms w reached with [] => _ | _ => _ end).
    assert (records denotes tape first (gradient book apply other g computed w)) as [G H].
    { unfold first, gradient. destruct (denote_terms_of _ w _ _ Hreached).
      - apply append_records. constructor.
      - split; auto using grows_refl. }
    destruct first as [later id]. destruct (IH later (denote_terms_later _ _ G Hreached)) as [G' H'].
    destruct (record_results _ _ _ _ _ _) as [last ids]. split; [apply (grows_trans G G')|].
    constructor; [now apply (denotes_later G')|easy].
  Qed.

  Theorem replaying_a_vjp_gives_the_scan other g tape target seed v wrt :
    well_formed g -> grows g tape -> denotes tape seed v ->
    let (longer, ids) := record_vjp book other g tape target seed wrt in
    grows tape longer /\
    map (value absent apply longer) ids =
    map (gradient book apply other g (scan book apply everything g (value absent apply g) target v)) wrt.
  Proof.
    intros Hg G0 Hseed. unfold record_vjp.
    destruct (sweep_records (wanted_for book g wrt) g Hg (S target) tape [(target, seed)] [(target, v)] G0)
      as [G1 Hreached]; [now repeat (apply Forall2_cons || apply Forall2_nil)|].
    destruct (record_from _ _ _ _ _ _) as [later reached].
    destruct (results_record other g _ _ wrt _ Hreached) as [G2 H]. cbn [fst snd] in *.
    destruct (record_results _ _ _ _ _ _) as [longer ids]. split; [apply (grows_trans G1 G2)|].
    cbn [fst snd] in H.
    rewrite (denote_values _ _ _ H). apply map_ext_in. intros w Hw. unfold gradient. f_equal.
    now apply a_wrt_list_changes_no_gradient.
  Qed.

  (** The longer graph is well formed again, so the theorem covers derivatives of any order. *)
  Theorem replaying_differentiate_gives_backward other g target wrt : well_formed g ->
    let (longer, ids) := differentiate book other g target wrt in
    well_formed longer /\ (exists more, longer = g ++ more) /\
    map (value absent apply longer) ids =
    map (gradient book apply other g (backward book apply other everything g (value absent apply g) target))
      wrt.
  Proof.
    intros Hg. unfold differentiate.
    destruct (append_records g (one book (code_of other g target)) [] [] (Forall2_nil _)) as [G Hseed].
    destruct (append _ _ _) as [tape seed].
    pose proof (replaying_a_vjp_gives_the_scan other g tape target seed _ wrt Hg G Hseed) as H.
    destruct (record_vjp _ _ _ _ _ _ _) as [longer ids]. destruct H as [G' H].
    destruct (grows_trans G G'). auto.
  Qed.
End Closure.
